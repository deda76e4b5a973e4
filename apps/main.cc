// Compiled once for each command.
#include "apps/commands.h"

int main(int argc, char** argv) { return npurt::NPURT_COMMAND(argc, argv); }
