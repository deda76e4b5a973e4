// Asks Linux which of the process's pages have been written to, by any code and through any pointer.
//
// It is the asynchronous write protection of userfaultfd, from Linux 6.7: the first write to a protected page
// costs a minor fault, which the kernel resolves and remembers. No signal is raised, and no thread listens.
#pragma once

#include <cstddef>
#include <cstdint>

namespace npurt {

// Each takes whole pages of private mappings. The caller lets one thread in at a time.

// Forgets earlier writes. Pages that still belong to a file become the process's own copies, as a write would
// make them. Returns false where the kernel is older, or a sandbox might forbid it.
bool protect_pages(uintptr_t address, size_t bytes);
// Whether the pages are protected, and hold what they held then. In doubt, false. It takes twenty times
// as long in the mapping of a file.
bool are_pages_untouched(uintptr_t address, size_t bytes, bool maps_file);
void release_pages(uintptr_t address, size_t bytes);

}  // namespace npurt
