# make          build/weir, build/libweir.so, build/libweir.a and the examples
# make install  the command, the libraries, man pages and a unit, under PREFIX and DESTDIR
#               make install-lib is a worker's part, and needs no clang; make uninstall undoes either
# make deb      Debian packages, in build/deb
# make wheel    pyweir, in build/wheel
# make demo     both jobs, on a testbed of network namespaces
# make test     the tests; make test-quick is only the C tests and a network test for each feature
#               make test-full adds all network tests under sanitizers, installing, more in guests,
#               the long tests, PyTorch 2.5 and 1.13, QEMU's network cards and Debian 13
#               make test-guests runs more of them on Linux 6.1 and 6.12
#               make test-torch2 runs just the Python tests, on PyTorch 2.5 and the current one
#               make test-nccl runs real NCCL through the plugin, and needs a GPU
# make soak     the long forms: a million simulated schedules, fuzzing, ten minutes of random faults
# make fixtures  records tests/fixtures anew, for the versions that this build makes
# make arm64    a cross-build in build/arm64; make test-arm64 runs it in a guest
# make lint     formatting and static checks; make format mends the former
# make bench    allreduce beside Gloo and Open MPI; bench-rpc is for scheduling, bench-train for PyTorch
#               bench-forms for hosts with no box, and bench-mpi for MPI programs
#               make bench-docs puts the last results into the performance pages
#
# Each installs the Debian packages that it lacks. BUILD=DIR builds elsewhere.

BUILD ?= build

.PHONY: all demo test test-full test-quick test-guests test-huge test-torch2 arm64 test-arm64 lint format
.PHONY: install install-lib uninstall deb wheel soak fixtures bench bench-rpc bench-train bench-docs
.PHONY: test-nccl bench-forms bench-mpi test-programs clean FORCE
.DEFAULT_GOAL := all

# Dependencies come first, in a make of their own, since the rules need them just to be read.
BUILD_ONLY = $(MAKE) --no-print-directory -f scripts/build.mk WERROR=$(WERROR) \
	$(if $(filter -j%,$(MAKEFLAGS)),,-j$(shell nproc))

# $(call prepare,PACKAGES,TARGETS) installs those groups of scripts/packages, and builds the targets.
define prepare
@scripts/deps $(1)
@+$(BUILD_ONLY) BUILD=$(BUILD) $(2)
endef

# Warnings stop developers and CI. A user's compiler may be newer, with warnings of its own.
test test-programs test-full test-quick test-guests test-huge test-torch2 test-arm64 soak fixtures lint: WERROR ?= -Werror

all:
	$(call prepare,build,all)

$(BUILD)/%: FORCE
	$(call prepare,build,$@)

install:
	$(call prepare,build man,library command)
	@WEIR_BUILD=$(BUILD) scripts/install library command

install-lib:
	$(call prepare,lib man,library)
	@WEIR_BUILD=$(BUILD) scripts/install library

uninstall:
	@scripts/install --remove library command

deb:
	@scripts/deps build man deb
	@WEIR_BUILD=$(BUILD) scripts/deb

wheel:
	$(call prepare,lib wheel,$(BUILD)/libweir.so $(BUILD)/libweir-doctor.so)
	@WEIR_BUILD=$(BUILD) /usr/bin/python3 -m pip wheel --quiet --no-index --no-deps \
		--no-build-isolation --no-cache-dir --wheel-dir $(BUILD)/wheel user/python/
	@ls $(BUILD)/wheel/pyweir-$(file <VERSION)-*.whl

demo:
	$(call prepare,build demo,all)
	@WEIR_BUILD=$(BUILD) scripts/demo

# The pipe only lets PyTorch be installed during the build. tests/run reports a failure of that.
test-programs:
	$(call prepare,build man demo test guest,all tests peers fuzzers)
	@+scripts/torch-python >/dev/null | $(BUILD_ONLY) BUILD=$(BUILD)/sanitized SANITIZE=1 all tests

test: test-programs
	@WEIR_BUILD=$(BUILD) tests/run host+frameworks manual+scripts+6.1-packet \
		sanitized-c+model+fuzz+6.12-load+torch1.13-short

test-full: test
	$(call prepare,deb wheel suites debian13,tsan)
	@WEIR_BUILD=$(BUILD) tests/run sanitized runners+threads+soak 6.1+6.12+install \
		6.1-cards+6.12-cards debian13 long torch2.5+torch1.13

test-quick test-huge:
	$(call prepare,build demo test,all tests)
	@WEIR_BUILD=$(BUILD) tests/run $(@:test-%=%)

test-guests:
	$(call prepare,build man deb wheel demo test guest,all tests)
	@WEIR_BUILD=$(BUILD) tests/run 6.1-wide+6.12-wide systemd

test-torch2:
	$(call prepare,build demo test,all)
	@WEIR_BUILD=$(BUILD) tests/run torch $(if $(WEIR_TORCH_PYTHON),,torch2.5)

test-nccl:
	$(call prepare,lib,$(BUILD)/libnccl-net-weir.so $(BUILD)/tests/tools/collnet_tool \
		$(BUILD)/tests/tools/nccl_gpu_tool)
	@WEIR_BUILD=$(BUILD) tests/network/nccl/on_gpu

soak:
	$(call prepare,build demo test,all tests fuzzers)
	@WEIR_BUILD=$(BUILD) WEIR_SOAK=1 tests/run host+fuzz soak

fixtures:
	$(call prepare,build demo test,all tests)
	@WEIR_BUILD=$(BUILD) WEIR_RECORD=1 scripts/privileged tests/suite -- \
		tests/network/versions/test_abi.py tests/network/versions/test_*_versions.py

arm64:
	@scripts/deps build arm64
	@+root=$$(vm-testbed/sysroot arm64) && \
		PKG_CONFIG_SYSROOT_DIR=$$root \
		PKG_CONFIG_LIBDIR=$$root/usr/lib/aarch64-linux-gnu/pkgconfig \
		$(BUILD_ONLY) BUILD=$(BUILD)/arm64 CC="aarch64-linux-gnu-gcc --sysroot=$$root" \
		AR=aarch64-linux-gnu-ar OBJCOPY=aarch64-linux-gnu-objcopy all tests

test-arm64: arm64
	$(call prepare,demo test,all tests)
	@WEIR_BUILD=$(BUILD) tests/run arm64

bench bench-forms: NEEDED := tests peers
bench-mpi bench-rpc: NEEDED := tests
bench bench-forms bench-mpi bench-rpc bench-train:
	$(call prepare,build demo test,all $(NEEDED))
	@WEIR_BUILD=$(BUILD) scripts/$@

bench-docs:
	@WEIR_BUILD=$(BUILD) scripts/bench-docs

lint format:
	$(call prepare,build test lint,$@)

clean:
	rm -rf $(BUILD)
