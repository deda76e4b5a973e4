# Toolchain file for 64-bit Arm Linux, with Debian's cross compiler and with tests under qemu-user.
# scripts/configure_arm.sh unpacks the arm64 libraries into NPURT_ARM_ROOT. Header-only libraries are the host's.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_C_COMPILER aarch64-linux-gnu-gcc)
set(CMAKE_CXX_COMPILER aarch64-linux-gnu-g++)
# GCC notes each function whose calling convention changed in an earlier release.
set(CMAKE_CXX_FLAGS_INIT -Wno-psabi)

list(APPEND CMAKE_PREFIX_PATH ${NPURT_ARM_ROOT}/usr)
# Where the linker finds what libnpurt.so itself needs.
set(CMAKE_EXE_LINKER_FLAGS_INIT -Wl,-rpath-link,${NPURT_ARM_ROOT}/usr/lib/aarch64-linux-gnu)
set(CMAKE_CROSSCOMPILING_EMULATOR qemu-aarch64 -L /usr/aarch64-linux-gnu
                                  -E LD_LIBRARY_PATH=${NPURT_ARM_ROOT}/usr/lib/aarch64-linux-gnu)
