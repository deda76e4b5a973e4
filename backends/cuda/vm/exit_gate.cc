#include "backends/cuda/vm/exit_gate.h"

#include <cxxabi.h>
#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <new>
#include <span>
#include <string_view>

#include "base/os/process.h"

namespace npurt::cuda {
namespace {

std::atomic<bool> g_is_exiting = false;
std::atomic<int> g_workers = 0;
std::atomic<int> g_process = 0;
thread_local int t_own_work = 0;  // The library itself may call exit().

void close_gate() {
  // A forked child has the count, but not the threads.
  if (process_id() != g_process) return;
  g_is_exiting = true;
  for (int count = g_workers; count > t_own_work; count = g_workers) g_workers.wait(count);
}

// In the place of __cxa_atexit.
int register_gated(void (*function)(void*), void* argument, void* library) {
  struct Handler {
    void (*function)(void*);
    void* argument;
  };
  const auto run = [](void* registered) {
    const Handler handler = *static_cast<Handler*>(registered);
    delete static_cast<Handler*>(registered);
    close_gate();
    handler.function(handler.argument);
  };
  auto* handler = new (std::nothrow) Handler{function, argument};
  return handler != nullptr ? abi::__cxa_atexit(run, handler, library) : -1;
}

// NOLINTBEGIN(performance-no-int-to-ptr)
void overwrite_slot(const dl_phdr_info& library, uintptr_t slot) {
  const auto page_bytes = static_cast<uintptr_t>(getpagesize());
  auto* const page = reinterpret_cast<void*>(slot / page_bytes * page_bytes);
  bool is_protected = false;
  for (const ElfW(Phdr) & segment : std::span(library.dlpi_phdr, library.dlpi_phnum)) {
    // The loader leaves the segment's last, partial page writable.
    const uintptr_t start = library.dlpi_addr + segment.p_vaddr;
    const uintptr_t end = (start + segment.p_memsz) / page_bytes * page_bytes;
    is_protected |= segment.p_type == PT_GNU_RELRO && slot >= start && slot < end;
  }
  if (is_protected && mprotect(page, page_bytes, PROT_READ | PROT_WRITE) != 0) return;
  *reinterpret_cast<decltype(&register_gated)*>(slot) = register_gated;
  if (is_protected) mprotect(page, page_bytes, PROT_READ);
}

// A library calls another's functions through slots that its relocations name.
void redirect_registrations(const dl_phdr_info& library, const ElfW(Dyn) * dynamic) {
  std::array<uintptr_t, DT_NUM> values{};
  for (; dynamic->d_tag != DT_NULL; ++dynamic) {
    if (dynamic->d_tag < DT_NUM) values[dynamic->d_tag] = dynamic->d_un.d_val;
  }
  // Some loaders add the library's base to these addresses, and some do not.
  const auto address = [&](int tag) {
    return values[tag] + (values[tag] < library.dlpi_addr ? library.dlpi_addr : 0);
  };
  const auto* symbols = reinterpret_cast<const ElfW(Sym)*>(address(DT_SYMTAB));
  const auto* names = reinterpret_cast<const char*>(address(DT_STRTAB));
  for (const auto& [table, bytes] : {std::array{DT_JMPREL, DT_PLTRELSZ}, std::array{DT_RELA, DT_RELASZ}}) {
    const std::span relocations(reinterpret_cast<const ElfW(Rela)*>(address(table)),
                                values[bytes] / sizeof(ElfW(Rela)));
    for (const ElfW(Rela) & relocation : relocations) {
      const auto symbol = ELF64_R_SYM(relocation.r_info);
      if (symbol != 0 && std::string_view(names + symbols[symbol].st_name) == "__cxa_atexit")
        overwrite_slot(library, library.dlpi_addr + relocation.r_offset);
    }
  }
}
// NOLINTEND(performance-no-int-to-ptr)

}  // namespace

void gate_exit_handlers_of(const void* address) {
  Dl_info info{};
  link_map* map = nullptr;
  if (dladdr1(address, &info, reinterpret_cast<void**>(&map), RTLD_DL_LINKMAP) != 0) {
    const auto visit = [](dl_phdr_info* library, size_t /*size*/, void* wanted) {
      const auto* found = static_cast<const link_map*>(wanted);
      if (library->dlpi_addr != found->l_addr) return 0;
      redirect_registrations(*library, found->l_ld);
      return 1;
    };
    dl_iterate_phdr(visit, map);
  }
  gate_earlier_exit_handlers();
}

void gate_earlier_exit_handlers() {
  int unset = 0;
  g_process.compare_exchange_strong(unset, process_id());
  std::atexit(close_gate);
}

bool is_exiting() { return g_is_exiting; }

bool run_unless_exiting(FunctionRef<void()> work) {
  struct Counted {
    Counted() {
      ++t_own_work;
      ++g_workers;
    }
    ~Counted() {
      --t_own_work;
      --g_workers;
      g_workers.notify_all();
    }
  };
  const Counted counted;
  if (g_is_exiting) return false;
  work();
  return true;
}

}  // namespace npurt::cuda
