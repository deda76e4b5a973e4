"""ONNX Runtime's exceptions, with its status codes. Programs also catch those that never occur."""


class _StatusError(Exception):
    status = ""

    def __str__(self) -> str:
        return f"[ONNXRuntimeError] : {self.status} : {super().__str__()}"


class Fail(_StatusError):
    status = "1 : FAIL"


class InvalidArgument(_StatusError):
    status = "2 : INVALID_ARGUMENT"


class NoSuchFile(_StatusError):
    status = "3 : NO_SUCHFILE"


class NoModel(_StatusError):
    status = "4 : NO_MODEL"


class EngineError(_StatusError):
    status = "5 : ENGINE_ERROR"


class RuntimeException(_StatusError):
    status = "6 : RUNTIME_EXCEPTION"


class InvalidProtobuf(_StatusError):
    status = "7 : INVALID_PROTOBUF"


class ModelLoaded(_StatusError):
    status = "8 : MODEL_LOADED"


class NotImplemented(_StatusError):
    status = "9 : NOT_IMPLEMENTED"


class InvalidGraph(_StatusError):
    status = "10 : INVALID_GRAPH"


class EPFail(_StatusError):
    status = "11 : EP_FAIL"


# For these two, ONNX Runtime's class depends on the op, so they are caught as any of its choices.


class GraphRefused(InvalidGraph, NotImplemented, Fail, InvalidArgument):
    pass


class NodeFailed(Fail, InvalidArgument, RuntimeException):
    pass
