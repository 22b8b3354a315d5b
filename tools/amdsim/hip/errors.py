"""HIP's error codes."""

from enum import IntEnum


class Code(IntEnum):
    hipSuccess = 0
    hipErrorInvalidValue = 1
    hipErrorOutOfMemory = 2
    hipErrorInvalidConfiguration = 9
    hipErrorInvalidMemcpyDirection = 21
    hipErrorNoDevice = 100
    hipErrorInvalidDevice = 101
    hipErrorInvalidImage = 200
    hipErrorNoBinaryForGpu = 209
    hipErrorInvalidHandle = 400
    hipErrorNotFound = 500
    hipErrorNotReady = 600
    hipErrorIllegalAddress = 700
    hipErrorLaunchTimeOut = 702
    hipErrorContextIsDestroyed = 709
    hipErrorLaunchFailure = 719
    hipErrorNotSupported = 801
    hipErrorStreamCaptureUnsupported = 900
    hipErrorStreamCaptureInvalidated = 901
    hipErrorStreamCaptureUnjoined = 904
    hipErrorStreamCaptureIsolation = 905
    hipErrorStreamCaptureImplicit = 906
    hipErrorUnknown = 999


DESCRIPTIONS = {
    Code.hipSuccess: "no error",
    Code.hipErrorInvalidValue: "invalid argument",
    Code.hipErrorOutOfMemory: "out of memory",
    Code.hipErrorInvalidConfiguration: "invalid configuration argument",
    Code.hipErrorInvalidMemcpyDirection: "invalid copy direction for memcpy",
    Code.hipErrorNoDevice: "no ROCm-capable device is detected",
    Code.hipErrorInvalidDevice: "invalid device ordinal",
    Code.hipErrorInvalidImage: "device kernel image is invalid",
    Code.hipErrorNoBinaryForGpu: "no kernel image is available for execution on the device",
    Code.hipErrorInvalidHandle: "invalid resource handle",
    Code.hipErrorNotFound: "named symbol not found",
    Code.hipErrorIllegalAddress: "an illegal memory access was encountered",
    Code.hipErrorLaunchTimeOut: "the launch timed out and was terminated",
    Code.hipErrorContextIsDestroyed: "context is destroyed",
    Code.hipErrorLaunchFailure: "unspecified launch failure",
    Code.hipErrorStreamCaptureUnsupported: "operation not permitted when stream is capturing",
    Code.hipErrorStreamCaptureIsolation: "dependency created on uncaptured work in another stream",
    Code.hipErrorNotReady: "device not ready",
    Code.hipErrorNotSupported: "operation not supported",
    Code.hipErrorStreamCaptureInvalidated: "an earlier error ended the capture",
    Code.hipErrorStreamCaptureUnjoined: "capturing stream has unjoined work",
    Code.hipErrorStreamCaptureImplicit: "the legacy stream would depend on a capturing stream",
    Code.hipErrorUnknown: "unknown error",
}


class HipError(Exception):
    def __init__(self, code: Code, explanation: str) -> None:
        super().__init__(explanation)
        self.code = code


def require(condition: object, explanation: str, code: Code = Code.hipErrorInvalidValue) -> None:
    if not condition:
        raise HipError(code, explanation)
