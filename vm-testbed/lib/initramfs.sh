# shellcheck shell=bash
# A guest's initramfs: busybox, the modules that it needs to mount the host's files, and a script.
# Call kernel_select and userland_select first, and add the cards.

readonly BOOT_MODULES=(virtio_pci virtio_console 9pnet_virtio 9p overlay)

# initramfs_build GUEST_FOLDER HOSTNAME [COMMAND...]
# Writes GUEST_FOLDER/initramfs. With no command, the script opens a shell on the terminal
# channel.
initramfs_build() {
	local folder=$1 hostname=$2 tree=$1/tree
	local files=$tree/vm-testbed
	shift 2

	need cpio cpio
	mkdir -p "$files" "$tree/modules"
	install "$VM_TESTBED/guest/init" "$tree/init"
	install "$VM_TESTBED/guest/supervise" "$BUSYBOX" "$files"
	initramfs_add_modules "$folder" "$tree/modules"

	printf '%s\n' "$hostname" >"$files/hostname"
	printf '%s\n' "$USERLAND" >"$files/userland"
	printf '%s\n' "$KERNEL_MODULES" >"$files/modules"
	((${#CARDS[@]} == 0)) || printf '%s\n' "${CARDS[@]}" >"$files/cards"
	# The folders that the guest must see. Sorting puts each before those inside it.
	printf '%s\n' "$(pwd -P)" "${VM_TESTBED%/*}" | LC_ALL=C sort -u >"$files/shared"
	guest_script "$@" >"$files/script"

	(cd "$tree" && find . | cpio --quiet -o -H newc -R 0:0) >"$folder/initramfs"
	rm -rf -- "$tree"
}

# initramfs_add_modules SCRATCH DESTINATION
# Numbers the modules in dependency order, so that init needs only insmod.
initramfs_add_modules() {
	local release=${KERNEL_MODULES##*/} number=10 modules module output

	[[ $KERNEL_MODULES ]] || return 0
	need modprobe kmod
	mkdir -p "$1/lib/modules"
	ln -s "$KERNEL_MODULES" "$1/lib/modules/$release"
	modules=$(modprobe -C /dev/null -d "$1" -S "$release" --show-depends -a "${BOOT_MODULES[@]}") ||
		die "Linux $release cannot mount the host's files; build it with ${BOOT_MODULES[*]}"

	while read -r module; do
		output=$2/$((number++)).ko
		case $module in
		*.xz) need xz xz-utils && xz -dc "$module" ;;
		*.zst) need zstd zstd && zstd -dc "$module" ;;
		*) gzip -dcf "$module" ;;
		esac >"$output"
	done < <(awk 'sub(/^insmod /, "") && !seen[$0]++' <<<"$modules")
	rm -r -- "${1:?}/lib"
}

# guest_script [COMMAND...]
# Prints a bash script that runs the command, or a shell, in this folder and environment.
guest_script() {
	local name rows columns

	# Busybox comes last, to fill the gaps in a small userland.
	printf 'export PATH=%q\n' "$PATH:/usr/bin:/bin:/run/vm-testbed/bin"
	# WEIR_PIN_DIR is left out, since it names a BPF file system that only the host has.
	for name in $(compgen -e -X WEIR_PIN_DIR WEIR_); do
		printf 'export %s=%q\n' "$name" "${!name}"
	done
	echo 'export WEIR_GUEST=1 HOME=/run/root USER=root LOGNAME=root SHELL=/bin/bash LANG=C.UTF-8'
	printf 'cd %q || exit %d\n' "$(pwd -P)" "$EXIT_GUEST_FAILED"

	if (($#)); then
		printf 'exec --'
		printf ' %q' "$@"
		echo
	else
		read -r rows columns < <(stty size)
		printf 'export TERM=%q\n' "${TERM:-vt100}"
		# A channel is not a terminal, so script(1) adds the one that job control needs.
		printf 'exec script -qe -E always -c %q /dev/null <>/dev/virtio-ports/terminal >&0\n' \
			"stty rows $rows columns $columns; exec bash"
	fi
}
