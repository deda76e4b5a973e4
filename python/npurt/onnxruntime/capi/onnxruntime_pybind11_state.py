"""What ONNX Runtime defines in its native module."""

from npurt.onnxruntime._description import ModelMetadata as ModelMetadata
from npurt.onnxruntime._description import NodeArg as NodeArg
from npurt.onnxruntime._environment import get_all_providers as get_all_providers
from npurt.onnxruntime._environment import get_available_providers as get_available_providers
from npurt.onnxruntime._environment import get_device as get_device
from npurt.onnxruntime._environment import set_seed as set_seed
from npurt.onnxruntime._errors import *  # noqa: F403
from npurt.onnxruntime._options import ExecutionMode as ExecutionMode
from npurt.onnxruntime._options import ExecutionOrder as ExecutionOrder
from npurt.onnxruntime._options import GraphOptimizationLevel as GraphOptimizationLevel
from npurt.onnxruntime._options import RunOptions as RunOptions
from npurt.onnxruntime._options import SessionOptions as SessionOptions
