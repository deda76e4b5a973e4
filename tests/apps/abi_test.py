"""npurt.h against the recorded ABI, and the check itself against changed headers."""

import sys

from harness import ROOT, CommandTest

CHECK = (sys.executable, ROOT / "scripts/abi.py")

RELEASED = """
#include <stddef.h>
#include <stdint.h>
#define NPURT_API
enum { NPURT_A = 0, /* A comment, with a comma. */ NPURT_B, NPURT_C = -1 };
typedef struct npurt_handle npurt_handle;
typedef void (*npurt_callback)(void* context, int32_t level);
typedef struct npurt_padded { size_t struct_size; int32_t first; } npurt_padded;
typedef struct npurt_pair { size_t struct_size; int64_t left; int64_t right; } npurt_pair;
typedef struct npurt_table { size_t struct_size; int (*run)(npurt_handle* handle); } npurt_table;
NPURT_API int32_t npurt_count(const npurt_handle* handle, size_t limit);
NPURT_API void npurt_close(npurt_handle* handle);
"""

ADDITIONS = {
    "NPURT_C = -1": "NPURT_C = -1, NPURT_D = 7",
    "int64_t right;": "int64_t right; char more[3];",
    "size_t limit);": "size_t renamed); NPURT_API void npurt_open(void);",
}

BREAKS = {
    "constant NPURT_B was '1' and is '2'": ("NPURT_B,", "NPURT_NEW, NPURT_B,"),
    "constant NPURT_C is gone": (", NPURT_C = -1", ""),
    "typedef npurt_callback was": ("int32_t level", "int64_t level"),
    "field npurt_padded.second is new": ("int32_t first;", "int32_t first; int32_t second;"),
    "field npurt_pair.left was": ("int64_t left; int64_t right;", "int64_t right; int64_t left;"),
    "field npurt_table.run was": ("int (*run)", "void (*run)"),
    "function npurt_count was": ("size_t limit", "int limit"),
    "function npurt_close is gone": ("npurt_close", "npurt_shut"),
}


class AbiTest(CommandTest):
    def check(self, changes, *flags, status=0):
        header = RELEASED
        for old, new in changes:
            self.assertIn(old, header)
            header = header.replace(old, new)
        (self.folder / "api.h").write_text(header)
        return self.call(*CHECK, "--header", "api.h", "--file", "abi.txt", *flags, status=status)

    def test_the_header_keeps_the_recorded_abi(self):
        self.assertIn("function npurt_session_run:", (ROOT / "runtime/c_api/abi.txt").read_text())
        self.call(*CHECK)

    def test_additions_pass_and_breaks_fail(self):
        record = self.folder / "abi.txt"
        record.touch()
        self.check([], "--record")
        recorded = record.read_text()
        self.assertIn("function npurt_open", self.check(ADDITIONS.items()).stdout)

        complaints = self.check(BREAKS.values(), "--record", status=1).stderr
        for complaint in BREAKS:
            self.assertIn(complaint, complaints)
        self.assertEqual(record.read_text(), recorded)
