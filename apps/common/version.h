// What --version tells about this build on this machine.
#pragma once

#include <string>

namespace npurt {

// A line for the instruction set and one for each device, with the reason if it does not work here. It opens
// each device, which takes a GPU a moment.
std::string machine_text();

}  // namespace npurt
