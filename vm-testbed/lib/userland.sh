# shellcheck shell=bash
# The programs and libraries a guest runs: the host's own, or Debian's for another architecture.
# Needs cache.sh.

readonly SYSROOT_PACKAGES=(
	base-files bash bsdutils busybox-static coreutils dash diffutils findutils grep sed
	ethtool iproute2 kmod mount util-linux
	libbpf-dev libc6-dev libcap-dev libcmocka-dev libjson-c-dev libmnl-dev
	libmicrohttpd-dev libsodium-dev libxdp-dev zlib1g-dev
)

# userland_select ARCH
# Sets USERLAND to the host folder that becomes the guest's root, and BUSYBOX to a static busybox.
userland_select() {
	if is_native "$1"; then
		USERLAND=/
		BUSYBOX=/bin/busybox
		if [[ ! -x $BUSYBOX ]] || ldd "$BUSYBOX" &>/dev/null; then
			die "cannot find a statically linked $BUSYBOX;" \
				"install it with: sudo apt-get install busybox-static"
		fi
	else
		USERLAND=$(sysroot_path "$1")
		BUSYBOX=$USERLAND/bin/busybox
	fi
}

# The name follows the package list, so that adding a package makes a new sysroot.
sysroot_path() {
	local digest

	digest=$(sha256sum <<<"${SYSROOT_PACKAGES[*]}")
	cached "sysroot-$1-${digest:0:8}" sysroot_fetch "$1"
}

sysroot_fetch() {
	local deb link

	say "fetching a Debian userland for $1 into $CACHE"
	apt_prepare "$1"
	# usr-is-merged stands in for usrmerge, which would bring Perl with it.
	apt-get -c apt/config -qq install --download-only "${SYSROOT_PACKAGES[@]}" usr-is-merged \
		>>apt/log 2>&1 || apt_failed "the $1 userland"

	merge_usr entry
	for deb in apt/archives/*.deb; do
		unpack_deb "$deb" entry --exclude=./usr/share/{doc,info,locale,man}
	done

	# A cross linker would follow an absolute link out to the host's own libraries.
	find entry/usr -type l -lname '/*' -print0 | while IFS= read -r -d '' link; do
		ln -sfnr "entry$(readlink "$link")" "$link"
	done

	# The packages' install scripts, which cannot run here, would have made these.
	printf '%s\n' root:x:0:0::/root:/bin/bash nobody:x:65534:65534::/:/bin/false >entry/etc/passwd
	printf '%s\n' root:x:0: nogroup:x:65534: >entry/etc/group
	printf '%s\n' '127.0.0.1 localhost' '::1 localhost' >entry/etc/hosts
	ln -sfn ../run entry/var/run
}
