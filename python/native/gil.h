// Scopes without and with the GIL. Before 3.14, Python ends a daemon thread that asks for the GIL during
// shutdown by unwinding it, which in nanobind's guards aborts the process. These make it sleep instead.
#pragma once

#include <Python.h>
#include <cxxabi.h>

#include "base/os/process.h"

namespace npurt::python {

template <typename Take>
auto take_gil_or_sleep(Take take) {
  try {
    return take();
  } catch (const abi::__forced_unwind&) {
    sleep_for_ever();
  }
}

class WithoutGil {
 public:
  WithoutGil() = default;
  ~WithoutGil() {
    take_gil_or_sleep([&] { PyEval_RestoreThread(state_); });
  }
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;

 private:
  PyThreadState* state_ = PyEval_SaveThread();
};

// On any thread, whether or not it holds the GIL.
class WithGil {
 public:
  WithGil() = default;
  ~WithGil() { PyGILState_Release(state_); }
  WithGil(const WithGil&) = delete;
  WithGil& operator=(const WithGil&) = delete;

 private:
  PyGILState_STATE state_ = take_gil_or_sleep(PyGILState_Ensure);
};

}  // namespace npurt::python
