// Tells a child of fork() which of its parent's threads it lacks. Their locks may be held for ever.
#pragma once

namespace npurt {

// Whether this process, or an ancestor since the library was loaded, was forked from one that had
// other threads. oneTBB must then not be touched, even to destroy something.
bool has_lost_threads();

}  // namespace npurt
