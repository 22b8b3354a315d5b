// The stand-in libamdhip64. Every HIP function hands its name and arguments to amdsim.hip.call.
// rocm_folder.py appends their definitions to this text.
//
// The host process is always Python, so these few stable-ABI symbols are already loaded, and
// declaring them here spares the build Python's headers.

typedef struct PyObject PyObject;
int Py_IsInitialized(void);
int PyGILState_Ensure(void);
void PyGILState_Release(int state);
PyObject *PyImport_ImportModule(const char *name);
PyObject *PyObject_GetAttrString(PyObject *object, const char *name);
PyObject *PyObject_CallFunction(PyObject *function, const char *format, ...);
long long PyLong_AsLongLong(PyObject *number);
void Py_DecRef(PyObject *object);
void PyErr_Clear(void);
void PyErr_WriteUnraisable(PyObject *context);

enum { hipSuccess = 0, hipErrorUnknown = 999 };

static PyObject *call;

static long long forward(const char *name, const unsigned long long *arguments) {
  int state = PyGILState_Ensure();
  if (!call) {
    PyObject *module = PyImport_ImportModule("amdsim.hip");
    call = module ? PyObject_GetAttrString(module, "call") : 0;
    Py_DecRef(module);
  }
  PyObject *result =
      call ? PyObject_CallFunction(call, "sK", name, (unsigned long long)arguments) : 0;
  long long value = hipErrorUnknown;
  if (result) {
    value = PyLong_AsLongLong(result);
    Py_DecRef(result);
  } else if (Py_IsInitialized()) {
    PyErr_WriteUnraisable(call);
  } else {
    // A destructor at exit may outlive the simulator's modules, as it never would the real library.
    PyErr_Clear();
    value = hipSuccess;
  }
  PyGILState_Release(state);
  return value;
}

