// The commands as functions, which the programs and the Python package call. Each returns its exit status.
#pragma once

namespace npurt {

int npu_convert(int argc, char** argv);
int npu_embed(int argc, char** argv);
int npu_format(int argc, char** argv);
int npu_generate(int argc, char** argv);
int npu_inspect(int argc, char** argv);
int npu_run(int argc, char** argv);
int npu_transcribe(int argc, char** argv);

}  // namespace npurt
