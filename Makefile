# make          build/weir, build/libweir.so, build/libweir.a and the examples
# make demo     both jobs, on a testbed of network namespaces
# make test     every test; make test-quick leaves out the guests and the sanitizers
# make lint     formatting and static checks; make format mends the former
# make bench    allreduce on shaped links
#
# Each installs the Debian packages that it lacks. BUILD=DIR builds elsewhere.

BUILD ?= build

.PHONY: all demo test test-quick test-huge lint format bench clean
.DEFAULT_GOAL := all

# Dependencies come first, in a make of their own, since the rules need them just to be read.
BUILD_ONLY = $(MAKE) --no-print-directory -f scripts/build.mk \
	$(if $(filter -j%,$(MAKEFLAGS)),,-j$(shell nproc))

all:
	@scripts/deps build
	@+$(BUILD_ONLY) BUILD=$(BUILD) all

demo:
	@scripts/deps build demo
	@+$(BUILD_ONLY) BUILD=$(BUILD) all
	@WEIR_BUILD=$(BUILD) scripts/demo

test:
	@scripts/deps build demo test guest
	@+$(BUILD_ONLY) BUILD=$(BUILD) all tests
	@+$(BUILD_ONLY) BUILD=$(BUILD)/sanitized SANITIZE=1 all tests
	@WEIR_BUILD=$(BUILD) tests/run host sanitized guests

test-quick:
	@scripts/deps build demo test
	@+$(BUILD_ONLY) BUILD=$(BUILD) all tests
	@WEIR_BUILD=$(BUILD) tests/run host

bench:
	@scripts/deps build demo
	@+$(BUILD_ONLY) BUILD=$(BUILD) all
	@WEIR_BUILD=$(BUILD) scripts/bench

lint format:
	@scripts/deps build test lint
	@+$(BUILD_ONLY) BUILD=$(BUILD) $@

clean:
	rm -rf $(BUILD)
