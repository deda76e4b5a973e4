"""Where ONNX Runtime defines the classes that it writes in Python."""

from npurt.onnxruntime._binding import IOBinding
from npurt.onnxruntime._session import InferenceSession
from npurt.onnxruntime._values import OrtValue

Session = InferenceSession

__all__ = ["IOBinding", "InferenceSession", "OrtValue", "Session"]
