// Reads a .npy file, and then all of its elements.
#include "apps/npy.h"
#include "formats/element.h"
#include "fuzz/entry_points.h"

namespace npurt::fuzz {
namespace {

void check(const SharedBytes& file) { to_doubles(parse_npy(file.bytes)); }

}  // namespace
}  // namespace npurt::fuzz

NPURT_FUZZER(npurt::fuzz::check, npurt::fuzz::mutate_words)
