# shellcheck shell=bash disable=SC2034 # Variables set here are read by the other files.
# Finding and fetching kernels. Needs cache.sh.

# kernel_select 6.1|6.12|PATH ARCH
# Sets KERNEL_IMAGE, and KERNEL_MODULES to its lib/modules/RELEASE folder or to nothing.
kernel_select() {
	local folder

	case $1 in
	6.1 | 6.12)
		folder=$(cached "linux-$1-$2" kernel_fetch "$1" "$2")
		KERNEL_IMAGE=$folder/image
		KERNEL_MODULES=$(realpath -- "$folder"/lib/modules/*)
		;;
	*)
		[[ -f $1 && -r $1 ]] ||
			usage_error "kernel '$1' is not 6.1, 6.12 or a file that you can read"
		KERNEL_IMAGE=$(realpath -- "$1")
		KERNEL_MODULES=$(kernel_find_modules "$KERNEL_IMAGE")
		;;
	esac
}

kernel_fetch() {
	local series=$1 arch=$2 meta package

	need depmod kmod
	say "fetching Debian's Linux $series for $arch into $CACHE"
	meta=linux-image-$series-$arch
	[[ $series != 6.1 ]] || meta=linux-image-$arch

	apt_prepare "$arch"
	package=$(LC_ALL=C apt-cache -c apt/config depends "$meta" 2>>apt/log |
		sed -n "s/^ *Depends: \(linux-image-${series/./\\.}\..*\)/\1/p" | sed -n 1p) || true
	[[ $package ]] || apt_failed "Linux $series through the package $meta"
	apt-get -c apt/config -qq download "$package" >>apt/log 2>&1 || apt_failed "$package"

	merge_usr entry
	# No guest has this hardware, and its drivers are much of the size and of depmod's time.
	unpack_deb ./*.deb entry --exclude='*/kernel/sound' --exclude='*/kernel/drivers/gpu' \
		--exclude='*/kernel/drivers/media' --exclude='*/kernel/drivers/staging' \
		--exclude='*/kernel/drivers/net/wireless' --exclude='*/kernel/drivers/scsi'
	depmod -b entry "${package#linux-image-}"

	if [[ $arch != amd64 ]] || ! kernel_extract_elf entry/boot/vmlinuz-* entry/image; then
		ln -f entry/boot/vmlinuz-* entry/image
	fi
}

# read_integer FILE OFFSET BYTES
read_integer() {
	od -An --endian=little -t "u$3" -j "$2" -N "$3" -- "$1" | tr -d ' '
}

# kernel_extract_elf BZIMAGE OUTPUT
# An emulated CPU takes seconds to decompress a kernel, and QEMU can boot the ELF file inside it
# directly (PVH). Offsets are those of the x86 boot protocol's header.
kernel_extract_elf() {
	local start length tool

	grep -q '^CONFIG_PVH=y' "${1%/*}"/config-* || return
	start=$((($(read_integer "$1" 0x1f1 1) + 1) * 512 + $(read_integer "$1" 0x248 4)))
	# The payload's last four bytes are its uncompressed size.
	length=$(($(read_integer "$1" 0x24c 4) - 4))
	for tool in xz zstd; do
		dd if="$1" bs=1M iflag=skip_bytes,count_bytes skip="$start" count="$length" status=none |
			"$tool" -dc >"$2" 2>/dev/null && return
	done
	return 1
}

# Prints what `uname -r` will say, or nothing if the image does not tell.
kernel_release() {
	if [[ $(read_integer "$1" 0x202 4 2>/dev/null) == $((0x53726448)) ]]; then # "HdrS"
		dd if="$1" bs=1 skip=$(($(read_integer "$1" 0x20e 2) + 512)) count=128 status=none |
			tr ' \0' '\n' | sed -n 1p
	else
		gzip -dcf -- "$1" | LC_ALL=C grep -aoP 'Linux version \K\d\S+' | sed -n 1p || true
	fi
}

# Looks beside the image, in the package or build tree around it, and among the host's modules.
kernel_find_modules() {
	local release prefix modules

	release=$(kernel_release "$1")
	[[ $release ]] || return 0
	for prefix in "${1%/*}"/{.,..,../usr,../../..} ""; do
		modules=$prefix/lib/modules/$release
		[[ -d $modules ]] || continue
		[[ -f $modules/modules.dep.bin ]] ||
			die "the modules in $modules have no index; run: depmod -b ${prefix:-/} $release"
		realpath -- "$modules"
		return
	done
	say "found no lib/modules/$release near $1; booting with its built-in drivers only"
}
