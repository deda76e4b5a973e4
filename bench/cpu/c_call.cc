// Prints the least microseconds that npurt_session_run takes on one thread, for python_call.py. The model's
// inputs are zeros, with 1 for each open size.
#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <deque>

#include "npurt.hpp"

namespace {

double least_microseconds(npu::Session& session, int rounds, int calls) {
  double least = 1e300;
  for (int round = 0; round < rounds; ++round) {
    const auto start = std::chrono::steady_clock::now();
    for (int call = 0; call < calls; ++call) session.run();
    const std::chrono::duration<double, std::micro> taken = std::chrono::steady_clock::now() - start;
    least = std::min(least, taken.count() / calls);
  }
  return least;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 4) throw std::invalid_argument("usage: c_call MODEL ROUNDS CALLS");
  const npu::Model model(argv[1], npu::Options().set("threads", "1"));
  npu::Session session(model);
  std::deque<std::vector<char>> buffers;
  for (const npurt_port& port : model.inputs()) {
    std::vector<int64_t> sizes(port.sizes, port.sizes + std::max(port.rank, 0));
    std::ranges::replace(sizes, -1, 1);
    npurt_tensor tensor = npu::tensor(port.dtype, sizes, nullptr, 0);
    npu::describe(tensor);
    tensor.data = buffers.emplace_back(tensor.byte_size).data();
    session.set_input(buffers.size() - 1, tensor);
  }
  fmt::print("{}\n", least_microseconds(session, std::stoi(argv[2]), std::stoi(argv[3])));
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
