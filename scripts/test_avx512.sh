#!/usr/bin/env bash
# Runs a C++ test program on an emulated Sapphire Rapids, for x86-64 machines that lack AVX-512, its extensions or AMX:
#   scripts/test_avx512.sh [--amx] [PROGRAM [ARGUMENT...]]
# The default, build/bin/backends_test, holds every kernel to the reference. Bochs boots Linux to run it, and is
# hundreds of times slower than the host, so choose test cases with -tc=PATTERN.
#
# AMX is off without --amx, because Bochs 3.0 multiplies signed bytes there as if they were unsigned. Tests of int8
# products with negative weights fail with it.
set -euo pipefail
cd "$(dirname "$0")/.."

# Linux turns AMX on only with XFD (feature 324), the trap by which it learns that a thread has tiles to save. Bochs has
# none, so Linux is told otherwise, and under chrt the threads take turns only where they wait.
wanted=avx512_bf16
forced=
if [[ ${1:-} == --amx ]]; then
  wanted=amx_tile
  forced=setcpuid=324,amx_tile
  shift
fi

scripts/install_packages.sh avx512
program=${1:-build/bin/backends_test}
work=$PWD/build/avx512
rm -rf "$work/root" "$work/disc" "$work/console"
mkdir -p "$work/root"/{proc,tmp} "$work/disc"

# AMX takes Debian 13's Bochs, and a Linux with the option setcpuid. They are unpacked rather than installed, since
# installing them would upgrade the host's libraries.
debian=$work/debian
if [[ ! -d $debian ]]; then
  packages=$work/packages
  rm -rf "$packages"
  mkdir -p "$packages"/{lists,archives}/partial
  for suite in trixie trixie-backports; do
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] http://deb.debian.org/debian $suite main"
  done >"$packages/sources.list"
  options=(-o "Dir::Etc::SourceList=$packages/sources.list" -o Dir::Etc::SourceParts=/dev/null -o "Dir::Cache=$packages"
           -o "Dir::State::Lists=$packages/lists" -o Dir::State::status=/dev/null -o Debug::NoLocking=1)
  apt-get -qq "${options[@]}" update
  apt-get -qq "${options[@]}" install --download-only --no-install-recommends bochs bochs-term bochsbios vgabios
  kernel=$(apt-cache "${options[@]}" depends linux-image-cloud-amd64/trixie-backports |
    sed -n 's/.*Depends: linux-image-/linux-binary-/p')
  (cd "$packages/archives" && apt-get -qq "${options[@]}" download "$kernel")
  for package in "$packages"/archives/*.deb; do dpkg-deb --extract "$package" "$packages/root"; done
  mv "$packages/root" "$debian"
  rm -rf "$packages"
fi

cp "$program" "$work/root/program"
cp /bin/busybox /usr/bin/chrt "$work/root"
ldd "$program" | grep -o '/[^ ]*' | xargs cp --parents --dereference -t "$work/root"
cat >"$work/root/init" <<END
#!/busybox sh
/busybox mount -t proc proc /proc
echo "flags: \$(/busybox grep -m1 flags /proc/cpuinfo | /busybox grep -oE '(avx512|amx)[a-z0-9_]*' | /busybox xargs)"
/chrt --fifo 1 /program $([[ $# -lt 2 ]] || printf '%q ' "${@:2}")
echo "exit status \$?"
/busybox sleep 1
/busybox poweroff -f
END
chmod +x "$work/root/init"

cd "$work"
(cd root && find . | cpio --quiet -o -H newc) >disc/initrd
cp "$debian"/usr/lib/modules/*/vmlinuz disc/linux
cp /usr/lib/ISOLINUX/isolinux.bin /usr/lib/syslinux/modules/bios/ldlinux.c32 disc
# Bochs reports sizes for compacted register state that Linux rejects, and Linux would then turn AVX off. Its firmware
# fails on five levels of page tables, and it may run the old code where Linux patches its retpolines out.
echo "default linux initrd=initrd console=ttyS0 quiet nokaslr spectre_v2=retpoline no5lvl panic=-1 reboot=triple" \
  "clearcpuid=xsaves,xsavec,pku,fsrm $forced" >disc/isolinux.cfg
genisoimage -quiet -o disc.iso -b isolinux.bin -no-emul-boot -boot-load-size 4 -boot-info-table disc
cat >bochsrc <<END
cpu: model=sapphire_rapids, ips=200000000, reset_on_triple_fault=0
romimage: file=$debian/usr/share/bochs/BIOS-bochs-latest
vgaromimage: file=$debian/usr/share/vgabios/vgabios.bin
memory: guest=1024, host=1024
ata0-master: type=cdrom, path=disc.iso, status=inserted
boot: cdrom
com1: enabled=1, mode=file, dev=console
display_library: term
plugin_ctrl: speaker=0
log: log
error: action=ignore
END
libraries=$debian/usr/lib/x86_64-linux-gnu
# It ends with a failure when the machine powers off.
TERM=vt100 LTDL_LIBRARY_PATH=$libraries/bochs/plugins "$libraries/ld-linux-x86-64.so.2" --library-path "$libraries" \
  "$debian/usr/bin/bochs-bin" -q -f bochsrc </dev/null >output 2>&1 || true
cat console
grep -q "^flags: .*$wanted" console && grep -q '^exit status 0' console
