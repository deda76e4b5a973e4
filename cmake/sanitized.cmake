# The settings of scripts/build_sanitized.sh, which gives this file as CMAKE_PROJECT_INCLUDE. They need Clang.

# Of the checks left out, AddressSanitizer makes the first two, and the others need one copy of each type in a
# process, which libraries with hidden symbols do not give.
set(sanitizers -fsanitize=address,undefined,fuzzer-no-link -fno-sanitize=null,object-size,vptr,function)
add_link_options(${sanitizers})
add_compile_definitions(NPURT_SANITIZED)
add_compile_options(${sanitizers} -O1 -gline-tables-only -fno-omit-frame-pointer -D_GLIBCXX_ASSERTIONS
                    -fsanitize-coverage-ignorelist=${PROJECT_SOURCE_DIR}/tests/fuzz/unguided.txt)

# Instrumented code is slow to compile. The quick instruction selector shortens that. The quick
# register allocator would too, but Clang 14's loses values on the way to an exception's cleanup.
add_compile_options("SHELL:-mllvm -fast-isel")

# The unrolled vector kernels would take minutes each, so only their memory accesses are checked.
function(lighten_vector_kernels)
  file(GLOB kernels backends/cpu/*/simd/*.cc)
  set_property(SOURCE ${kernels} TARGET_DIRECTORY npurt_backends APPEND PROPERTY COMPILE_OPTIONS
               -fno-sanitize=undefined -fsanitize-address-outline-instrumentation -fno-sanitize-address-use-after-scope)
endfunction()
cmake_language(DEFER CALL lighten_vector_kernels)
