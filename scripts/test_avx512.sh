#!/usr/bin/env bash
# Runs a C++ test program on an emulated processor with AVX-512 and VNNI, for x86-64 machines that lack them:
#   scripts/test_avx512.sh [PROGRAM [ARGUMENT...]]
# The default, build/bin/backends_test, holds every kernel to the reference. Bochs boots Linux to run it, and is
# hundreds of times slower than the host, so choose test cases with -tc=PATTERN.
set -euo pipefail
cd "$(dirname "$0")/.."

scripts/install_packages.sh avx512
program=${1:-build/bin/backends_test}
work=$PWD/build/avx512
rm -rf "$work/root" "$work/disc" "$work/console"
mkdir -p "$work/root"/{proc,tmp} "$work/disc"

if [[ ! -f $work/linux ]]; then
  kernel=$(apt-cache depends linux-image-cloud-amd64 | awk '/Depends/ { print $2 }')
  (cd "$work" && apt-get -qq download "$kernel")
  dpkg-deb --fsys-tarfile "$work/$kernel"*.deb | tar -xO --wildcards './boot/vmlinuz*' >"$work/linux.part"
  mv "$work/linux.part" "$work/linux"
fi

cp "$program" "$work/root/program"
cp /bin/busybox "$work/root"
ldd "$program" | grep -o '/[^ ]*' | xargs cp --parents --dereference -t "$work/root"
cat >"$work/root/init" <<END
#!/busybox sh
/busybox mount -t proc proc /proc
echo "flags: \$(/busybox grep -m1 flags /proc/cpuinfo | /busybox grep -o 'avx512[a-z_]*' | /busybox xargs)"
/program $([[ $# -lt 2 ]] || printf '%q ' "${@:2}")
echo "exit status \$?"
/busybox sleep 1
/busybox poweroff -f
END
chmod +x "$work/root/init"

cd "$work"
(cd root && find . | cpio --quiet -o -H newc) >disc/initrd
cp linux /usr/lib/ISOLINUX/isolinux.bin /usr/lib/syslinux/modules/bios/ldlinux.c32 disc
# Bochs reports sizes for compacted register state that Linux rejects, and Linux would then turn AVX off.
echo "default linux initrd=initrd console=ttyS0 quiet mitigations=off clearcpuid=xsaves,xsavec,pku,fsrm" \
  >disc/isolinux.cfg
genisoimage -quiet -o disc.iso -b isolinux.bin -no-emul-boot -boot-load-size 4 -boot-info-table disc
cat >bochsrc <<END
cpu: model=corei7_icelake_u, ips=200000000
memory: guest=1024, host=1024
ata0-master: type=cdrom, path=disc.iso, status=inserted
boot: cdrom
com1: enabled=1, mode=file, dev=console
display_library: term
plugin_ctrl: speaker=0
log: log
END
# Debian's build starts in its debugger, and ends with a failure when the machine powers off.
echo continue | TERM=vt100 bochs -q -f bochsrc >/dev/null 2>&1 || true
cat console
grep -q '^flags: .*avx512_vnni' console && grep -q '^exit status 0' console
