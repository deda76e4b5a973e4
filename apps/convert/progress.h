// Tells on the standard error what a long job is doing. A short job prints nothing.
#pragma once

#include <condition_variable>
#include <mutex>
#include <string>
#include <thread>

namespace npurt {

// Every two seconds, a line with the stage if it has changed, and every ten even if it has not. They are
// whole lines, so they suit a log as well as a terminal.
class Progress {
 public:
  Progress();
  ~Progress();

  void set_stage(std::string stage);

 private:
  void print_until_done();

  std::mutex mutex_;
  std::condition_variable ended_;
  bool is_done_ = false;
  std::string stage_;
  bool is_new_ = false;  // The stage is yet to be printed.
  std::thread printer_;  // Last, as it uses the rest.
};

}  // namespace npurt
