// The gaps that alignment leaves between these arguments must come from the metadata.
KERNEL BOUNDS(256) fill(i8 small, double* out, i16 count, double step, int last) {
  if (INDEX < count) out[INDEX] = small + step * INDEX + last;
}

KERNEL with_lds(int* out) {
  SHARED volatile int cells[256];
  cells[THREAD] = 1;
  *out = cells[THREAD];
}

KERNEL nothing() {}
