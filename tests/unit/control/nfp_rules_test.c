// SPDX-License-Identifier: MIT
/*
 * Holds the compiled offload program to the rules of Linux 6.1's nfp driver. Several rules concern
 * what a register holds, so this follows registers and spills through the program, as the kernel's
 * verifier would for the driver.
 */
#include <stdio.h>

#include "common/util.h"
#include "offload.skel.h"
#include "support/test.h"
#include "weir.skel.h"

#define MAX_ENTRY_BYTES 64
#define STACK_BYTES	512

enum kind {
	UNSET,
	ZERO,
	SCALAR,
	SCALAR32,
	CONTEXT,
	STACK,
	PACKET,
	MAP,
	MAP_VALUE,
	MIXED
};

struct value {
	enum kind kind;
	int offset;
	bool varies; /* its offset is not the same on every path */
};

struct machine {
	bool reached;
	struct value regs[MAX_BPF_REG];
	struct value spills[STACK_BYTES / 8];
};

static bool is_scalar(struct value value)
{
	return value.kind == ZERO || value.kind == SCALAR || value.kind == SCALAR32;
}

static struct value scalar(bool fits32)
{
	return (struct value){ .kind = fits32 ? SCALAR32 : SCALAR };
}

static void merge_values(struct value *into, const struct value *from, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		/* The verifier has shown that a path with NULL reads nothing through it. */
		if (from[i].kind == ZERO && into[i].kind != UNSET)
			continue;
		if (into[i].kind == ZERO && from[i].kind != UNSET)
			into[i] = from[i];
		into[i].varies |= from[i].varies || into[i].offset != from[i].offset;
		if (into[i].kind != from[i].kind)
			into[i].kind = is_scalar(into[i]) && is_scalar(from[i]) ? SCALAR : MIXED;
	}
}

static void flow(struct machine *into, const struct machine *from)
{
	if (!into->reached)
		*into = *from;
	merge_values(into->regs, from->regs, ARRAY_SIZE(into->regs));
	merge_values(into->spills, from->spills, ARRAY_SIZE(into->spills));
}

static const char *step_alu(struct machine *machine, const struct bpf_insn *insn)
{
	bool narrow = BPF_CLASS(insn->code) == BPF_ALU, constant = BPF_SRC(insn->code) == BPF_K;
	struct value source =
		constant ? scalar(narrow || insn->imm >= 0) : machine->regs[insn->src_reg];
	struct value *target = &machine->regs[insn->dst_reg];
	int op = BPF_OP(insn->code);

	if (op == BPF_MOD || insn->off || (op == BPF_END && (!narrow || constant)))
		return "an operation that the NIC lacks";
	if (op == BPF_DIV && (!constant || insn->imm < 0))
		return "a division by other than a constant";
	if ((op == BPF_MUL || op == BPF_DIV) &&
	    (target->kind != SCALAR32 || source.kind != SCALAR32))
		return "a product or quotient of more than 32 bits";

	if (op == BPF_MOV && constant && !insn->imm) {
		*target = (struct value){ .kind = ZERO };
	} else if (op == BPF_MOV && !narrow) {
		*target = source;
	} else if (!narrow && op == BPF_ADD && !(is_scalar(*target) && is_scalar(source))) {
		if (is_scalar(*target))
			*target = source;
		target->offset += constant ? insn->imm : 0;
		target->varies |= !constant;
	} else {
		*target = scalar(op == BPF_END ? insn->imm < 64 : narrow);
	}
	return NULL;
}

static const char *step_context(struct machine *machine, const struct bpf_insn *insn, bool load)
{
	if (BPF_SIZE(insn->code) != BPF_W)
		return "part of a context field";
	if (!load)
		return insn->off == offsetof(struct xdp_md, rx_queue_index) ?
			       NULL :
			       "a store to the context";
	if (insn->off != offsetof(struct xdp_md, data) &&
	    insn->off != offsetof(struct xdp_md, data_end))
		return "a context field that the NIC lacks";
	machine->regs[insn->dst_reg] = (struct value){ .kind = PACKET };
	return NULL;
}

static const char *step_memory(struct machine *machine, const struct bpf_insn *insn)
{
	bool load = BPF_CLASS(insn->code) == BPF_LDX, whole = BPF_SIZE(insn->code) == BPF_DW;
	struct value base = machine->regs[load ? insn->src_reg : insn->dst_reg], *spill = NULL;
	int offset = base.offset + insn->off;

	if (BPF_MODE(insn->code) != BPF_MEM)
		return "an atomic or sign-extending access";
	if (base.kind == CONTEXT)
		return step_context(machine, insn, load);
	if (base.kind != PACKET && base.kind != STACK && base.kind != MAP_VALUE)
		return "an access through a pointer whose type depends on the path";
	if (base.kind != PACKET && base.varies)
		return "a variable offset into the stack or a map value";
	if (base.kind == MAP_VALUE && !load)
		return "a store to a map value";
	if (base.kind == STACK && (offset >= 0 || offset < -STACK_BYTES))
		return "too much stack";
	if (base.kind == STACK)
		spill = &machine->spills[(-offset - 1) / 8];

	if (load)
		machine->regs[insn->dst_reg] = spill && whole ? *spill : scalar(!whole);
	else if (spill)
		*spill = whole && BPF_CLASS(insn->code) == BPF_STX ? machine->regs[insn->src_reg] :
								     scalar(false);
	return NULL;
}

static const char *step_call(struct machine *machine, const struct bpf_insn *insn)
{
	struct value key = machine->regs[BPF_REG_2];
	bool lookup = insn->imm == BPF_FUNC_map_lookup_elem;

	if (insn->src_reg || (!lookup && insn->imm != BPF_FUNC_get_prandom_u32))
		return "a call that the NIC lacks";
	if (lookup && (machine->regs[BPF_REG_1].kind != MAP || machine->regs[BPF_REG_1].varies))
		return "a lookup whose map depends on the path";
	if (lookup && (key.kind != STACK || key.varies || key.offset % 4))
		return "a key that is not at a fixed, aligned place on the stack";
	memset(&machine->regs[BPF_REG_0], 0, 6 * sizeof(struct value));
	machine->regs[BPF_REG_0].kind = lookup ? MAP_VALUE : SCALAR;
	return NULL;
}

/* Runs one instruction, and passes the outcome on to those that can follow it. */
static const char *step(struct machine *machines, const struct bpf_insn *insns, size_t at)
{
	const struct bpf_insn *insn = &insns[at];
	int class = BPF_CLASS(insn->code), op = BPF_OP(insn->code);
	struct machine machine = machines[at];
	const char *fault = NULL;
	size_t next = at + 1;

	if (class == BPF_ALU || class == BPF_ALU64) {
		fault = step_alu(&machine, insn);
	} else if (class == BPF_LD) {
		/* Before relocation a map is a zero, which is otherwise never loaded this way. */
		machine.regs[insn->dst_reg] = insn[0].imm || insn[1].imm ?
						      scalar(!insn[1].imm) :
						      (struct value){ MAP, (int)at, false };
		next++;
	} else if (class != BPF_JMP && class != BPF_JMP32) {
		fault = step_memory(&machine, insn);
	} else if (op == BPF_CALL) {
		fault = step_call(&machine, insn);
	} else if (op == BPF_EXIT) {
		return NULL;
	} else {
		flow(&machines[next + insn->off], &machine);
		if (op == BPF_JA)
			return class == BPF_JMP ? NULL : "a long jump";
	}
	flow(&machines[next], &machine);
	return fault;
}

/* Returns the first rule that is broken, or NULL. */
static const char *check(const struct bpf_insn *insns, size_t count, size_t *where)
{
	struct machine *machines = calloc(count + 1, sizeof(*machines));
	const char *fault = NULL;
	size_t at = 0, passes = 1;

	assert_non_null(machines);
	machines[0].reached = true;
	machines[0].regs[BPF_REG_1].kind = CONTEXT;
	machines[0].regs[BPF_REG_10].kind = STACK;
	/* A backward jump may change what is known of earlier code, so each adds a pass. */
	for (at = 0; at < count; at++)
		passes += insns[at].off < 0 && (BPF_CLASS(insns[at].code) == BPF_JMP ||
						BPF_CLASS(insns[at].code) == BPF_JMP32);
	for (; passes && !fault; passes--)
		for (at = 0; at < count && !fault; at++)
			if (machines[at].reached)
				fault = step(machines, insns, at);
	*where = at - 1;
	free(machines);
	return fault;
}

static const char *check_program(const struct bpf_program *program, size_t *where)
{
	return check(bpf_program__insns(program), bpf_program__insn_cnt(program), where);
}

TEST(the_offload_program_keeps_the_rules)
{
	struct offload_bpf *object = offload_bpf__open();
	struct bpf_map *map;
	const char *fault;
	size_t where;

	assert_non_null(object);
	bpf_object__for_each_map(map, object->obj) {
		assert_false(bpf_map__is_internal(map)); /* globals would be in one */
		assert_true(bpf_map__type(map) == BPF_MAP_TYPE_ARRAY ||
			    bpf_map__type(map) == BPF_MAP_TYPE_HASH);
		assert_int_equal(bpf_map__map_flags(map), 0);
		assert_in_range(roundup(bpf_map__key_size(map), 8) +
					roundup(bpf_map__value_size(map), 8),
				1, MAX_ENTRY_BYTES);
	}
	assert_int_equal(bpf_program__flags(object->progs.weir_offload), 0);
	print_message("%zu instructions\n", bpf_program__insn_cnt(object->progs.weir_offload));
	fault = check_program(object->progs.weir_offload, &where);
	if (fault)
		fail_msg("instruction %zu is %s", where, fault);
	offload_bpf__destroy(object);
}

#define INSN(code, dst, src, off, imm)   \
	{                                \
		code, dst, src, off, imm \
	}
#define LOOK_UP                                                           \
	INSN(BPF_LD | BPF_IMM | BPF_DW, 1, 0, 0, 0), INSN(0, 0, 0, 0, 0), \
		INSN(BPF_ALU64 | BPF_MOV | BPF_X, 2, 10, 0, 0),           \
		INSN(BPF_ALU64 | BPF_ADD | BPF_K, 2, 0, 0, -8),           \
		INSN(BPF_JMP | BPF_CALL, 0, 0, 0, BPF_FUNC_map_lookup_elem)

TEST(the_check_finds_broken_rules)
{
	static const struct {
		const char *fault;
		struct bpf_insn insns[8];
	} rows[] = {
		{ "a store to a map", { LOOK_UP, INSN(BPF_ST | BPF_MEM | BPF_W, 0, 0, 0, 1) } },
		{ "a variable offset",
		  { LOOK_UP, INSN(BPF_ALU64 | BPF_ADD | BPF_X, 0, 6, 0, 0),
		    INSN(BPF_LDX | BPF_MEM | BPF_W, 0, 0, 0, 0) } },
		{ "a call", { INSN(BPF_JMP | BPF_CALL, 0, 0, 0, BPF_FUNC_ktime_get_ns) } },
		{ "a context field", { INSN(BPF_LDX | BPF_MEM | BPF_W, 0, 1, 12, 0) } },
		{ "an operation", { INSN(BPF_ALU | BPF_MOD | BPF_K, 0, 0, 0, 3) } },
		{ "a product",
		  { INSN(BPF_ALU64 | BPF_MOV | BPF_K, 0, 0, 0, -1),
		    INSN(BPF_ALU64 | BPF_MUL | BPF_K, 0, 0, 0, 3) } },
	};
	struct weir_bpf *host = weir_bpf__open();
	size_t where;

	for (size_t i = 0; i < ARRAY_SIZE(rows); i++)
		assert_non_null(strstr(check(rows[i].insns, 7, &where) ?: "", rows[i].fault));
	assert_non_null(check_program(host->progs.weir_xdp, &where));
	weir_bpf__destroy(host);
}

TEST_MAIN()
