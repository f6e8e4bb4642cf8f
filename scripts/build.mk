# The build rules. The Makefile runs these once the packages are there.

CLANG ?= clang
BPFTOOL ?= $(shell PATH="$$PATH:/usr/sbin:/sbin" command -v bpftool)
PKG_CONFIG ?= pkg-config
OBJCOPY ?= objcopy
CFLAGS ?= -O2 -g
ABI := 1

WARNINGS := -Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wvla $(WERROR)
USER_FLAGS := -std=gnu11 -D_GNU_SOURCE -Iinclude -Iuser -Itests -isystem $(BUILD)/generated
# Results must have the same bits everywhere, so no multiply may be fused with an add.
CODE_FLAGS := -fPIC -pthread -ffp-contract=off -fno-math-errno
ifdef SANITIZE
CODE_FLAGS += -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer
endif
# The BPF target has no <asm/types.h> of its own, and any little-endian host's will do.
BPF_FLAGS := -target bpf -mcpu=v3 -O2 -g -fno-strict-aliasing -Iinclude -Ibpf \
	-idirafter /usr/include/$(shell $(CLANG) -print-multiarch 2>/dev/null || cc -print-multiarch)

LIB_LIBS := $(shell $(PKG_CONFIG) --libs libsodium)
CLI_LIBS = $(shell $(PKG_CONFIG) --libs libxdp libbpf libmnl libcap json-c libmicrohttpd) $(LIB_LIBS) -lm
TEST_LIBS = $(shell $(PKG_CONFIG) --libs cmocka) $(CLI_LIBS)

objects = $(patsubst %.c,$(BUILD)/objects/%.o,$(sort $(shell find $(1) -name '*.c')))

# libweir reads no INI file.
LIB_OBJECTS := $(filter-out %/inifile.o,$(call objects,user/common user/lib))
CORE_OBJECTS := $(call objects,user/common user/lib user/plan user/control user/doctor user/bench)
SKELETONS := $(patsubst bpf/%.bpf.c,$(BUILD)/generated/%.skel.h,$(wildcard bpf/*.bpf.c))
EXAMPLES := $(patsubst user/examples/%/,$(BUILD)/weir-%,$(wildcard user/examples/*/))
ROCKSDB_LIBS := $(shell $(PKG_CONFIG) --silence-errors --libs rocksdb)
ifeq ($(strip $(ROCKSDB_LIBS)),)
EXAMPLES := $(filter-out %/weir-rocksdb,$(EXAMPLES))
endif
TESTS := $(patsubst %.c,$(BUILD)/%,$(shell find tests -name '*_test.c' -o -name '*_tool.c' -o -name '*_bench.c')) \
	$(patsubst %.c,$(BUILD)/%.o,$(wildcard tests/*/*.bpf.c))

# A cross-build's pkg-config looks only in its sysroot, which has no MPI.
MPI_LIBS := $(shell $(PKG_CONFIG) --silence-errors --libs ompi-c)
MPI_FLAGS := $(patsubst -I%,-isystem %,$(shell $(PKG_CONFIG) --silence-errors --cflags ompi-c))
MPI_SOURCES := user/mpi/% tests/frameworks/mpi/% tests/bench/peers/%
ifneq ($(strip $(MPI_LIBS)),)
MPI_LIBRARY := $(BUILD)/libweir-mpi.so
TESTS += $(BUILD)/tests/frameworks/mpi/cases $(BUILD)/tests/bench/mpi-sweep
endif
MPICH_LIBS := $(filter -L% -lmpi%,$(shell $(PKG_CONFIG) --silence-errors --libs mpich))
MPICH_FLAGS := $(patsubst -I%,-isystem %,$(shell $(PKG_CONFIG) --silence-errors --cflags mpich))
ifneq ($(strip $(MPICH_LIBS)),)
MPI_LIBRARY += $(BUILD)/libweir-mpich.so
TESTS += $(addprefix $(BUILD)/tests/,frameworks/mpi/cases-mpich bench/mpi-sweep-mpich \
	frameworks/mpi/for_mpich.so)
endif

ifndef V
MAKEFLAGS += --silent
SAY = echo "  $(1)	$@"
endif
START = mkdir -p $(@D); $(SAY)
LINK = $(CC) $(CFLAGS) $(CODE_FLAGS) $(LDFLAGS) -o $@

.PHONY: all library command tests peers fuzzers tsan lint format lint-layers lint-format lint-scripts FORCE
.SECONDARY:
.DELETE_ON_ERROR:
.SECONDEXPANSION:

all: command library $(BUILD)/libweir-doctor.so $(EXAMPLES)
command: $(BUILD)/weir
library: $(BUILD)/libweir.so $(BUILD)/libweir.a $(BUILD)/libnccl-net-weir.so $(MPI_LIBRARY)
tests: $(TESTS)
peers: $(BUILD)/tests/bench/gloo-peer $(BUILD)/tests/bench/mpi-peer
fuzzers: $(patsubst tests/fuzz/%.c,$(BUILD)/fuzz/%,$(wildcard tests/fuzz/*_fuzz.c))
tsan: $(patsubst %,$(BUILD)/tsan/%_tool,collectives stragglers threads worker)

$(BUILD)/%.bpf.o: %.bpf.c
	$(call START,BPF)
	$(CLANG) $(BPF_FLAGS) -Wall -Wextra -Wshadow $(WERROR) -MMD -MP -c $< -o $@

# Linking drops the DWARF, and keeps the BTF.
$(BUILD)/generated/%.skel.h: $(BUILD)/bpf/%.bpf.o
	$(call START,SKEL)
	$(BPFTOOL) gen object $(@D)/$*.o $<
	echo '/* NOLINTBEGIN */' > $@
	$(BPFTOOL) gen skeleton $(@D)/$*.o name $*_bpf >> $@
	echo '/* NOLINTEND */' >> $@

# Written only when it changes, so that a new commit compiles one file.
$(BUILD)/generated/release.h: FORCE
	mkdir -p $(@D)
	text=$$(printf '#define WEIR_%s\n' 'VERSION "$(file <VERSION)"' \
		"COMMIT \"$$(scripts/commit)\"" 'ABI $(ABI)') && \
		{ [ "$$text" = "$$(cat $@ 2>/dev/null)" ] || echo "$$text" > $@; }

$(addprefix $(BUILD)/,objects/user/cli/base/version.o fuzz/objects/user/cli/base/version.o \
	linted/user/cli/base/version.c): $(BUILD)/generated/release.h

DOCTOR_SOURCES := $(addprefix user/doctor/,findings measure measure_path worker) user/bench/collective
# The workers' libraries and the tests' tools wait for no skeleton, and so build without clang.
WORKER_SOURCES := user/common/% user/lib/% user/mpi/% user/nccl/% tests/tools/% tests/support/vectors \
	$(DOCTOR_SOURCES)
skeletons_for = $(if $(filter $(WORKER_SOURCES),$(1)),,$(SKELETONS))

# -MD, since -MMD would leave out the skeletons, which count as system headers.
$(BUILD)/objects/%.o: %.c | $$(call skeletons_for,$$*)
	$(call START,CC)
	$(CC) $(USER_FLAGS) $(CPPFLAGS) $(CFLAGS) $(CODE_FLAGS) $(WARNINGS) -MD -MP -c $< -o $@

# What uses MPI is compiled again for MPICH.
for_mpich = $(patsubst $(BUILD)/objects/%,$(BUILD)/objects/mpich/%,$(1))
$(BUILD)/objects/mpich/%.o: %.c
	$(call START,CC)
	$(CC) $(USER_FLAGS) $(MPICH_FLAGS) $(CPPFLAGS) $(CFLAGS) $(CODE_FLAGS) $(WARNINGS) -MD -MP -c $< -o $@

$(BUILD)/objects/user/examples/train/%.o: CODE_FLAGS += -O3
$(addprefix $(BUILD)/objects/,$(MPI_SOURCES)): USER_FLAGS += $(MPI_FLAGS)
$(addprefix $(BUILD)/linted/,$(MPI_SOURCES)): USER_FLAGS += $(MPI_FLAGS)
# Only -O3 vectorises the loops over values.
$(BUILD)/objects/user/lib/codec/%.o: CODE_FLAGS += -O3

$(BUILD)/weir: $(call objects,user/cli) $(CORE_OBJECTS)
	$(call START,LINK)
	$(LINK) $^ $(CLI_LIBS)

$(BUILD)/libweir.so.$(ABI): $(LIB_OBJECTS) user/lib/libweir.map
	$(call START,LINK)
	$(LINK) -shared -Wl,-soname,$(@F),--version-script=user/lib/libweir.map \
		$(LIB_OBJECTS) $(LIB_LIBS)

$(BUILD)/libweir.so: $(BUILD)/libweir.so.$(ABI)
	ln -sf $(<F) $@

# One object that shows only weir_*, so that no inner name can clash with a program's. It takes in
# libsodium's archive where there is one, and then needs no other library.
SODIUM_ARCHIVE ?= $(wildcard $(shell $(CC) $(CFLAGS) -print-file-name=libsodium.a))
$(BUILD)/libweir.a: $(LIB_OBJECTS)
	$(call START,AR)
	$(CC) -r -nostdlib -o $(BUILD)/objects/libweir.o $^ $(SODIUM_ARCHIVE)
	$(OBJCOPY) --wildcard --keep-global-symbol='weir_*' $(BUILD)/objects/libweir.o
	rm -f $@
	$(AR) rcs $@ $(BUILD)/objects/libweir.o

# It has its own hidden libweir, so that there is one file to preload and no name to clash.
$(BUILD)/libweir-mpi.so: $(call objects,user/mpi)
$(BUILD)/libweir-mpich.so: $(call for_mpich,$(call objects,user/mpi))
$(BUILD)/libweir-mpi.so $(BUILD)/libweir-mpich.so: $(LIB_OBJECTS) user/mpi/libweir-mpi.map
	$(call START,LINK)
	$(LINK) -shared -Wl,--version-script=user/mpi/libweir-mpi.map,-z,defs \
		$(filter %.o,$^) $(LIB_LIBS) -ldl

# So has this. NCCL unloads it with its last communicator, and nodelete keeps its state for the next.
$(BUILD)/libnccl-net-weir.so: $(call objects,user/nccl) $(LIB_OBJECTS) user/nccl/libnccl-net-weir.map
	$(call START,LINK)
	$(LINK) -shared -Wl,--version-script=$(filter %.map,$^),-z,defs,-z,nodelete \
		$(filter %.o,$^) $(LIB_LIBS)

# A worker's doctor, for the Python package.
$(BUILD)/libweir-doctor.so: $(DOCTOR_SOURCES:%=$(BUILD)/objects/%.o) $(LIB_OBJECTS) \
		user/doctor/libweir-doctor.map
	$(call START,LINK)
	$(LINK) -shared -Wl,--version-script=$(filter %.map,$^),-z,defs $(filter %.o,$^) $(LIB_LIBS) -lm

EXAMPLE_OBJECTS := $(patsubst %,$(BUILD)/objects/user/%.o,examples/arguments common/address \
	common/error common/number common/text)
$(BUILD)/weir-%: $$(call objects,user/examples/$$*) $(EXAMPLE_OBJECTS) $(BUILD)/libweir.so
	$(call START,LINK)
	$(LINK) $(filter %.o,$^) -L$(BUILD) -Wl,-rpath,'$$ORIGIN',--as-needed -lweir -lz -lm \
		$(EXAMPLE_LIBS)

$(BUILD)/weir-rocksdb: EXAMPLE_LIBS := $(ROCKSDB_LIBS)

# Tools use the library as its users do. Tests reach inside.
$(BUILD)/tests/tools/%_tool: $(BUILD)/objects/tests/tools/%_tool.o \
		$(BUILD)/objects/tests/support/vectors.o $(BUILD)/libweir.a
	$(call START,LINK)
	$(LINK) $^ -Wl,--as-needed $(LIB_LIBS) -lm

%/threads_tool: override LDFLAGS += -Wl,--wrap=mmap,--wrap=munmap

# ThreadSanitizer warns that it does not see fences. The library's one orders only atomics.
TSAN_FLAGS := -O1 -g -pthread -ffp-contract=off -fsanitize=thread -Wno-tsan

$(BUILD)/tsan/objects/%.o: %.c
	$(call START,CC)
	$(CC) $(USER_FLAGS) $(CPPFLAGS) $(TSAN_FLAGS) -MD -MP -c $< -o $@

$(BUILD)/tsan/%_tool: $(BUILD)/tsan/objects/tests/tools/%_tool.o \
		$(BUILD)/objects/tests/support/vectors.o $(LIB_OBJECTS:$(BUILD)/%=$(BUILD)/tsan/%)
	$(call START,LINK)
	$(CC) $(TSAN_FLAGS) $(LDFLAGS) -o $@ $^ $(LIB_LIBS) -lm

# Ordinary MPI programs, which know nothing of Weir.
MPI_CASES := $(patsubst %.c,$(BUILD)/objects/%.o,$(wildcard tests/frameworks/mpi/*.c))
MPI_SWEEP := $(BUILD)/objects/tests/bench/peers/mpi_sweep.o
$(BUILD)/tests/frameworks/mpi/cases: $(MPI_CASES)
$(BUILD)/tests/frameworks/mpi/cases-mpich: $(call for_mpich,$(MPI_CASES))
$(BUILD)/tests/bench/mpi-sweep: $(MPI_SWEEP)
$(BUILD)/tests/bench/mpi-sweep-mpich: $(call for_mpich,$(MPI_SWEEP))
$(addprefix $(BUILD)/tests/,$(foreach name,frameworks/mpi/cases bench/mpi-sweep,$(name) $(name)-mpich)):
	$(call START,LINK)
	$(LINK) $^ $(if $(filter %-mpich,$@),$(MPICH_LIBS),$(MPI_LIBS)) -lm

$(BUILD)/tests/frameworks/mpi/for_mpich.so: $(BUILD)/objects/tests/frameworks/mpi/programs/for_mpich.o
	$(call START,LINK)
	$(LINK) -shared $^

$(BUILD)/tests/%_test: $(BUILD)/objects/tests/%_test.o $(call objects,tests/support) $(CORE_OBJECTS)
	$(call START,LINK)
	$(LINK) $^ $(TEST_LIBS)

$(BUILD)/tests/%_bench: $(BUILD)/objects/tests/%_bench.o $(call objects,tests/support) $(CORE_OBJECTS)
	$(call START,LINK)
	$(LINK) $^ $(TEST_LIBS)

PEER_OBJECTS := $(BUILD)/objects/tests/bench/peers
$(PEER_OBJECTS)/%.o: CODE_FLAGS += -O3

$(BUILD)/tests/bench/mpi-peer: $(PEER_OBJECTS)/main.o $(PEER_OBJECTS)/mpi.o
	$(call START,LINK)
	$(LINK) $^ $(MPI_LIBS)

$(BUILD)/tests/bench/gloo-peer: $(PEER_OBJECTS)/main.o tests/bench/peers/gloo.cc
	$(call START,LINK)
	$(CXX) -Itests $(CFLAGS) $(CODE_FLAGS) -O3 -Wall $(WERROR) $(LDFLAGS) -o $@ $^ -lgloo

# libFuzzer needs clang's instrumentation, so its targets have objects of their own.
FUZZ_FLAGS := -O1 -gline-tables-only -pthread -ffp-contract=off -fsanitize=address,undefined \
	-fno-sanitize-recover=all
fuzzed = $(patsubst $(BUILD)/%,$(BUILD)/fuzz/%,$(1))

$(BUILD)/fuzz/objects/%.o: %.c | $(SKELETONS)
	$(call START,CC)
	$(CLANG) $(USER_FLAGS) $(CPPFLAGS) $(FUZZ_FLAGS) -fsanitize=fuzzer-no-link -MD -MP -c $< -o $@

# Exponents that a box gets wrong make values overflow their lanes, which harms only that sum.
$(BUILD)/fuzz/objects/user/lib/%.o: FUZZ_FLAGS += -fno-sanitize=float-cast-overflow

$(BUILD)/fuzz/core.a: $(call fuzzed,$(filter-out %/main.o, \
	$(call objects,user/common user/lib user/plan user/control user/doctor user/cli)))
$(BUILD)/fuzz/support.a: $(call objects,tests/support)
$(BUILD)/fuzz/core.a $(BUILD)/fuzz/support.a:
	$(call START,AR)
	rm -f $@
	$(AR) rcsT $@ $^

# The tests' own helpers are linked as they are. nm finds the MOCK()s.
$(BUILD)/fuzz/%_fuzz: $(BUILD)/fuzz/objects/tests/fuzz/%_fuzz.o $(BUILD)/fuzz/objects/tests/fuzz/fuzz.o \
		$(BUILD)/fuzz/support.a $(BUILD)/fuzz/core.a
	$(call START,LINK)
	$(CLANG) $(FUZZ_FLAGS) -fsanitize=fuzzer $(LDFLAGS) -o $@ $(filter %.o,$^) $(filter %.a,$^) \
		$(TEST_LIBS) $$(nm $(filter %.o,$^) | sed -n 's/.* T __wrap_/-Wl,--wrap=/p')

$(BUILD)/fuzz/xdp_fuzz $(BUILD)/fuzz/batch_fuzz: $(BUILD)/fuzz/objects/tests/fuzz/fuzzed_job.o

SOURCE_DIRS := bpf contrib include user tests scripts vm-testbed .ci
C_FILES = $(shell find $(SOURCE_DIRS) -name '*.[ch]' -o -name '*.cc')
SCRIPTS = $(shell grep -rlE '^\#!/.*sh$$|^\# shellcheck shell=' $(SOURCE_DIRS))
PYTHON_FILES = $(sort $(shell find $(SOURCE_DIRS) -name '*.py'; \
	grep -rIlE '^\#!/.*python3$$' $(SOURCE_DIRS)))
TYPED_FILES = $(filter-out tests/%,$(PYTHON_FILES))

lint: lint-layers lint-format lint-scripts $(patsubst %,$(BUILD)/linted/%,$(filter-out %.h,$(C_FILES)))

lint-layers:
	scripts/check-layers

lint-format:
	clang-format --dry-run -Werror $(C_FILES)

lint-scripts:
	shellcheck -x $(SCRIPTS)
	/usr/bin/python3 -m flake8 $(PYTHON_FILES)
	/usr/bin/python3 -m mypy --strict --scripts-are-modules --cache-dir=$(BUILD)/mypy $(TYPED_FILES)

# How far clang-tidy's analyser follows a function's paths. Its own 225000 takes five times as long.
TIDY_NODES ?= 30000
$(BUILD)/linted/%.cc: USER_FLAGS := -Itests
$(BUILD)/linted/%: % .clang-tidy $(filter %.h,$(C_FILES)) | $(SKELETONS)
	$(call START,TIDY)
	clang-tidy --quiet $< -- $(if $(findstring .bpf.,$<),$(BPF_FLAGS),$(USER_FLAGS)) \
		-Xclang -analyzer-config -Xclang max-nodes=$(TIDY_NODES) \
		> $@.log 2>&1 || { cat $@.log; exit 1; }
	touch $@

format:
	clang-format -i $(C_FILES)

-include $(shell find $(BUILD)/objects $(BUILD)/bpf $(BUILD)/tests $(BUILD)/fuzz $(BUILD)/tsan \
	-name '*.d' 2>/dev/null)
