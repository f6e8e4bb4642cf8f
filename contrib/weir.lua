-- SPDX-License-Identifier: MIT
-- Wireshark dissectors for Weir's aggregation packets and joins, and for its RPC header.
-- docs/operate/tracing.md says how to use them. Fields are named as in include/wire.h, join.h and rpc_wire.h.

local weir = Proto("weir", "Weir Aggregation")
local rpc = Proto("weir_rpc", "Weir RPC")

local PORT, MAGIC, VERSION = 9347, 0x5257, 2
local PREFIX, LINE, MAX_PAYLOAD, JOIN_LENGTH, SEATS = 4, 64, 8832, 256, 64
local ROUTE_TO, ROUTE_FROM = 0x40, 0x80
local RPC_MAGIC, RPC_LENGTH = 0xe1, 16

local KINDS = {
    [1] = "open", [2] = "data", [3] = "poll", [4] = "probe", [5] = "heartbeat", [6] = "leave",
    [7] = "abort", [64] = "result", [65] = "status", [66] = "echo", [128] = "join", [129] = "answer",
}
local LANES = {
    [0] = "add32", "add64", "max8", "max16", "max32", "max64", "add8", "add16", "or", "xor", "widen16",
    "max2", "floating",
}
local COLLECTIVES = {
    [0] = "allreduce", "reduce", "reduce_scatter", "allgather", "broadcast", "barrier", "coded",
    [255] = "invalid",
}
local TYPES = {
    [0] = "i32", "f32", "i8", "u8", "i16", "u16", "u32", "i64", "u64", "f16", "bf16", "f64",
}
local OPS = { [0] = "sum", "avg", "min", "max", "band", "bor", "bxor" }
-- A rank that has a standby sets the top bit.
for op = 0, #OPS do
    OPS[0x80 + op] = OPS[op] .. ", to be confirmed"
end
local PRECISIONS = { [0] = "default", "block", "element", "half", "level" }
local CAUSES = {
    [0] = "aborted", "dead", "left", "missing", [5] = "moved", [6] = "silent", [7] = "well",
    [8] = "lost_box",
}
local SHAPES = { [0] = "flat", "hosts", "tree" }
local ANSWERS = {
    [0] = "none", "challenge", "bad_version", "no_job", "bad_key", "ping",
    [16] = "admitted", [17] = "running", [18] = "busy", [19] = "rank_taken", [20] = "other_size",
    [21] = "too_large", [22] = "no_path", [23] = "other_family", [24] = "unresolved",
    [25] = "no_room", [26] = "no_seat", [27] = "other_stripe",
    [29] = "no_parent", [30] = "circle", [31] = "crowded", [32] = "over_quota", [33] = "bad_name",
    [34] = "welcome", [35] = "clash", [36] = "deserted", [37] = "rank_gone",
    [38] = "other_form",
}
-- From the lowest bit up.
local FLAGS = { "conflict", "ready", "unknown", "marked", "quorum", "standby", "moved", "detached" }
-- Some of those bits mean something else in what a box sends.
local BOX_FLAGS = { "conflict", "ready", "unknown", "marked", "quorum", "packed", "moved", "detached" }
local STATUS_FLAGS = { "conflict", "ready", "unknown", "marked", "lost_box", "packed", "moved", "detached" }
local FLAGS_OF = { result = BOX_FLAGS, status = STATUS_FLAGS, poll = STATUS_FLAGS, echo = { "in_memory" } }
local TRAITS = { "box", "flow", "inquiry", "no_box", "hosts_add", "measure" }
local RPC_FLAGS = { "reply", "bounce", "bounced", "clone", "declined", "probe" }

local function expert_info(name, text, group, severity)
    return ProtoExpert.new(name, text, expert.group[group], expert.severity[severity])
end

local bad_check = expert_info("weir.check.bad", "The integrity check failed", "CHECKSUM", "ERROR")
local malformed = expert_info("weir.malformed", "Malformed Weir packet", "MALFORMED", "ERROR")
local other_version = expert_info("weir.other_version", "Another wire version", "PROTOCOL", "WARN")
local cut_short = expert_info("weir.cut_short", "Captured only in part, and so not checked",
    "UNDECODED", "NOTE")
local rpc_malformed = expert_info("weir_rpc.malformed", "Malformed Weir RPC", "MALFORMED", "ERROR")
local rpc_other_version = expert_info("weir_rpc.other_version", "Another version of the header",
    "PROTOCOL", "WARN")
weir.experts = { bad_check, malformed, other_version, cut_short }
rpc.experts = { rpc_malformed, rpc_other_version }

-- Layouts

local declared = { weir = {}, weir_rpc = {} }

local function declare(prefix, name, make, ...)
    local fields, abbreviation = declared[prefix:match("^[%w_]+")], prefix .. "." .. name

    fields[abbreviation] = fields[abbreviation] or make(abbreviation, name, ...)
    return fields[abbreviation]
end

-- Each row is an offset, a length and a name. It is a decimal number unless it says otherwise.
local function layout(prefix, rows)
    for _, row in ipairs(rows) do
        local length, name = row[2], row[3]

        if row.as then
            row.field = declare(prefix, name, ProtoField[row.as])
        else
            row.field = declare(prefix, name, ProtoField["uint" .. 8 * length],
                (row.hex or row.bits) and base.HEX or base.DEC, row.names)
        end
        row.bit_fields = {}
        for place, bit_name in ipairs(row.bits or {}) do
            row.bit_fields[place] = declare(prefix .. "." .. name, bit_name, ProtoField.bool, 8, nil,
                bit.lshift(1, place - 1))
        end
        row.add = prefix == "weir_rpc" and "add" or "add_le"
    end
    return rows
end

local PREFIX_ROWS = layout("weir", {
    { 0, 2, "magic", hex = true }, { 2, 1, "version" }, { 3, 1, "kind", names = KINDS },
})
local HEADER = layout("weir", {
    { 4, 4, "check", hex = true }, { 8, 8, "token", hex = true }, { 16, 4, "epoch", hex = true },
    { 20, 4, "seq" }, { 24, 2, "job" }, { 26, 2, "slot" },
})
local SEAT = layout("weir", { { 28, 1, "seat" } })
local AUDIENCE = layout("weir", { { 28, 1, "audience", hex = true } })
local LANES_ROW = layout("weir", { { 29, 1, "lanes", names = LANES } })
local TAG = layout("weir", { { 31, 1, "tag" } })
local IN_PLACE_OF_TAG = {
    data = layout("weir", { { 31, 1, "terms" } }), result = layout("weir", { { 31, 1, "by_tc" } }),
}
local FLAGS_ROWS = {}
for _, kind in pairs(KINDS) do
    FLAGS_ROWS[kind] = layout("weir", { { 30, 1, "flags", bits = FLAGS_OF[kind] or FLAGS } })
end
local ROUTE = layout("weir", { { 30, 1, "route", hex = true } })
local CALL = layout("weir.call", {
    { 0, 8, "count" }, { 8, 1, "type", names = TYPES }, { 9, 1, "op", names = OPS },
    { 10, 1, "collective", names = COLLECTIVES }, { 11, 1, "precision", names = PRECISIONS },
    { 14, 2, "rank" },
})
local ROOT = layout("weir.call", { { 12, 2, "root" } })
local PARTITIONS = layout("weir.call", { { 12, 2, "partitions" } })
local OPENING = layout("weir.opening", {
    { 16, 8, "arrived", hex = true }, { 24, 4, "dense" }, { 28, 4, "has_report" },
})
local OPENED = layout("weir.opening", {
    { 16, 8, "arrived", hex = true }, { 24, 4, "dense" }, { 28, 4, "window" },
})
local SCALES = layout("weir.scales", { { 0, 1, "nonfinite" }, { 1, 31, "exps", as = "bytes" } })
local STATUS = layout("weir.status", {
    { 0, 8, "missing", hex = true }, { 8, 8, "left", hex = true },
    { 16, 8, "aborted", hex = true }, { 24, 8, "dead", hex = true },
})
local HEARTBEAT = layout("weir", { { 0, 4, "settled" } })
local TROUBLE = layout("weir.trouble", { { 0, 2, "cause", names = CAUSES }, { 2, 2, "rank" } })
local TRAIL = layout("weir.trail", {
    { 0, 2, "aborted_rank" }, { 2, 2, "aborted_count" }, { 4, 2, "dead_rank" },
    { 6, 2, "dead_count" }, { 8, 2, "left_rank" }, { 10, 2, "left_count" },
    { 12, 2, "missing_rank" }, { 14, 2, "missing_count" }, { 16, 1, "depth" },
    { 17, 47, "seats", as = "bytes" },
})
local CHALLENGE = layout("weir.join", { { 128, 8, "controller", hex = true } })
local JOIN = layout("weir.join", {
    { 4, 1, "answer", names = ANSWERS }, { 5, 1, "rivals" }, { 6, 1, "threads" },
    { 8, 8, "nonce", hex = true },
    { 16, 64, "job_name", as = "string" }, { 80, 16, "cookie", as = "bytes" },
    { 96, 8, "subset", hex = true }, { 104, 4, "rank" }, { 108, 4, "size" }, { 112, 4, "roster" },
    { 116, 2, "payload" }, { 118, 2, "window" }, { 120, 2, "burst" }, { 122, 2, "job" },
    { 124, 4, "epoch", hex = true }, { 128, 8, "token", hex = true },
    { 136, 8, "result_token", hex = true }, { 144, 8, "present", hex = true },
    { 152, 4, "lease_ms" }, { 156, 2, "copied_burst" }, { 158, 1, "seat" },
    { 159, 1, "shape", names = SHAPES }, { 160, 4, "joined" }, { 164, 4, "run", hex = true },
    { 168, 4, "deadline_us" }, { 172, 2, "quorum" }, { 174, 1, "upstream", names = ANSWERS },
    { 175, 1, "traits", bits = TRAITS }, { 176, 8, "share.low", hex = true },
    { 184, 8, "share.digest", hex = true }, { 192, 8, "share.count" }, { 200, 4, "revision" },
    { 204, 2, "stripe" }, { 206, 2, "stripes" }, { 208, 4, "serial" },
    { 212, 4, "silent_ms" }, { 216, 8, "launch", hex = true }, { 224, 16, "host", as = "ipv6" },
    { 240, 16, "mac", as = "bytes" },
})
local RPC_HEADER = layout("weir_rpc", {
    { 0, 1, "magic", hex = true }, { 1, 1, "type" }, { 2, 1, "flags", bits = RPC_FLAGS },
    { 3, 1, "part" }, { 4, 4, "id" }, { 8, 4, "took_ns" }, { 12, 1, "parts" }, { 13, 1, "tier" },
    { 14, 1, "queue_tier" },
})
local check_good = declare("weir", "check.good", ProtoField.bool)
local payload_field = declare("weir", "payload", ProtoField.bytes)
local rpc_payload_field = declare("weir_rpc", "payload", ProtoField.bytes)

local function values_of(map)
    local list = {}

    for _, value in pairs(map) do
        list[#list + 1] = value
    end
    return list
end

weir.fields = values_of(declared.weir)
rpc.fields = values_of(declared.weir_rpc)

local function show(tree, bytes, start, rows)
    for _, row in ipairs(rows) do
        local range = bytes(start + row[1], row[2])
        local item = tree[row.add](tree, row.field, range)

        for _, field in ipairs(row.bit_fields) do
            item:add(field, range)
        end
    end
end

local function number(bytes, offset, length)
    return bytes(offset, length):le_uint()
end

local function name_in(names, value)
    return names[value] or "unknown " .. value
end

-- A table with the names of the bits that are set, both as keys and as a list.
local function bits_in(names, value)
    local set = {}

    for place, name in ipairs(names) do
        if bit.band(value, bit.lshift(1, place - 1)) ~= 0 then
            set[name], set[#set + 1] = true, name
        end
    end
    return set
end

local function bracketed(list)
    return #list > 0 and " [" .. table.concat(list, ", ") .. "]" or ""
end

local function complain(tree, info, text)
    tree:add_proto_expert_info(info, text)
    return "[" .. text .. "]"
end

-- Aggregation

-- As weir_check_line() and weir_check_finish().
local function compute_check(bytes)
    local raw, state = bytes:raw(), UInt64(0x20763031, 0x57656972)

    raw = raw:sub(1, 4) .. "\0\0\0\0" .. raw:sub(9)
    for line = 1, #raw, LINE do
        local sum, sums, skew = UInt64(0), UInt64(0), UInt64(0)

        for i = 0, 7 do
            local word = UInt64.decode(raw:sub(line + 8 * i, line + 8 * i + 7), true)

            sum = sum + word
            sums = sums + sum
            skew = skew:bxor(word:rshift(i))
        end
        sum, skew = sum * 0x2c1b3c6d, skew * 0x297a2d39
        state = (state + sum:bxor(sum:rshift(32)) + skew:bxor(skew:rshift(29)) + sums) * 0x5bd1e995
        state = state:bxor(state:rshift(31))
    end
    return (state * UInt64(0x7f4a7c15, 0x9e3779b9)):higher()
end

local function show_call(tree, bytes, start)
    local collective = name_in(COLLECTIVES, number(bytes, start + 10, 1))
    local text = collective

    if collective ~= "barrier" and collective ~= "invalid" then
        text = string.format("%s of %s %s", collective, tostring(bytes(start, 8):le_uint64()),
            name_in(TYPES, number(bytes, start + 8, 1)))
    end
    tree = tree:add(bytes(start, 16), "call: " .. text)
    show(tree, bytes, start, CALL)
    show(tree, bytes, start, (collective == "reduce" or collective == "broadcast") and ROOT or PARTITIONS)
    return " " .. text
end

local META_ROWS = { data = SCALES, result = SCALES, status = STATUS, heartbeat = HEARTBEAT, abort = TROUBLE }

-- Returns what the summary should say of it.
local function show_meta(tree, bytes, kind, flags)
    local start, opens = 32, kind == "open" or (kind == "result" and number(bytes, 26, 2) == 0)
    local text

    if not opens then
        show(tree, bytes, start, META_ROWS[kind] or {})
        return kind == "abort" and " " .. name_in(CAUSES, number(bytes, start, 2)) or ""
    elseif kind == "open" and flags.standby and not flags.quorum then
        return ""
    end
    text = show_call(tree, bytes, start)
    if flags.conflict then
        return text .. " against" .. show_call(tree, bytes, start + 16)
    end
    show(tree, bytes, start, kind == "open" and OPENING or OPENED)
    return text
end

-- Returns the flags, and what the summary should say of them or of the route.
local function show_route(tree, bytes, kind)
    local value = number(bytes, 30, 1)
    local routed = (kind == "open" or kind == "data") and value >= ROUTE_TO
    local flags = bits_in(FLAGS_OF[kind] or FLAGS, routed and 0 or value)

    show(tree, bytes, 0, routed and ROUTE or FLAGS_ROWS[kind] or FLAGS_ROWS.data)
    if routed then
        return flags, (value >= ROUTE_FROM and " from seat " or " to seat ") .. value % SEATS
    end
    return flags, bracketed(flags)
end

local function find_fault(bytes, kind)
    if bytes:reported_len() % LINE ~= 0 then
        return "Its length is no multiple of 64"
    elseif bytes:reported_len() > LINE + MAX_PAYLOAD then
        return "Its payload is longer than any job's"
    elseif not KINDS[number(bytes, 3, 1)] then
        return "Its kind is not known"
    elseif not LANES[number(bytes, 29, 1)] then
        return "Its lanes are not known"
    elseif kind ~= "result" and number(bytes, 28, 1) >= SEATS then
        return "No box has its seat"
    elseif (kind == "open" or kind == "data") and (kind == "open") ~= (number(bytes, 26, 2) == 0) then
        return "Slot 0 is for openings, and they are for no other"
    end
end

local function show_check(tree, bytes)
    local check

    if bytes:len() < bytes:reported_len() then
        tree:add_proto_expert_info(cut_short)
        return ""
    elseif bytes:len() % LINE ~= 0 then
        return ""
    end
    if number(bytes, 4, 4) == 0 and name_in(KINDS, number(bytes, 3, 1)) == "data" then
        return " unchecked"
    end
    check = compute_check(bytes)
    tree:add(check_good, bytes(4, 4), check == number(bytes, 4, 4)):set_generated()
    if check == number(bytes, 4, 4) then
        return ""
    end
    return " " .. complain(tree, bad_check, "The integrity check failed: it should be 0x" .. bit.tohex(check))
end

local function show_packet(tree, bytes, kind)
    local fault, text = find_fault(bytes, kind), kind
    local flags, route

    show(tree, bytes, 0, HEADER)
    show(tree, bytes, 0, kind == "result" and AUDIENCE or SEAT)
    show(tree, bytes, 0, LANES_ROW)
    flags, route = show_route(tree, bytes, kind)
    show(tree, bytes, 0, IN_PLACE_OF_TAG[kind] or TAG)
    if kind ~= "result" then
        text = text .. " seat=" .. number(bytes, 28, 1)
    end
    if kind == "open" or kind == "data" or kind == "poll" or kind == "result" or kind == "status" then
        text = string.format("%s slot=%d seq=%d", text, number(bytes, 26, 2), number(bytes, 20, 4))
    end
    text = text .. show_meta(tree, bytes, kind, flags) .. route
    if (kind == "poll" or kind == "status") and bytes:len() == 2 * LINE then
        show(tree:add(bytes(LINE), "trail"), bytes, LINE, TRAIL)
    elseif bytes:len() > LINE then
        tree:add(payload_field, bytes(LINE))
    end
    return text .. show_check(tree, bytes) .. (fault and " " .. complain(tree, malformed, fault) or "")
end

local function show_join(tree, bytes, kind)
    local answer, name = number(bytes, 4, 1), bytes:raw(16, 64):match("^[%g]*")

    show(tree, bytes, 0, JOIN)
    if ANSWERS[answer] == "challenge" then
        show(tree, bytes, 0, CHALLENGE)
    end
    return string.format("%s%s job=%s rank=%d size=%d%s", kind,
        answer ~= 0 and " " .. name_in(ANSWERS, answer) or "", name, number(bytes, 104, 4),
        number(bytes, 108, 4), bracketed(bits_in(TRAITS, number(bytes, 175, 1))))
end

local function is_join(kind)
    return kind == "join" or kind == "answer"
end

-- Returns its summary.
local function dissect_packet(tree, bytes)
    local kind, least

    if bytes:reported_len() < PREFIX or (bytes:len() >= 2 and number(bytes, 0, 2) ~= MAGIC) then
        return complain(tree, malformed, "It does not start as a Weir packet")
    elseif bytes:len() < PREFIX then
        return complain(tree, cut_short, "Captured only in part")
    end
    show(tree, bytes, 0, PREFIX_ROWS)
    if number(bytes, 2, 1) ~= VERSION then
        return complain(tree, other_version, "Wire version " .. number(bytes, 2, 1))
    end
    kind = name_in(KINDS, number(bytes, 3, 1))
    least = is_join(kind) and JOIN_LENGTH or LINE
    if bytes:reported_len() < least then
        return kind .. " " .. complain(tree, malformed, "It is shorter than " .. least .. " bytes")
    elseif bytes:len() < least then
        return kind .. " " .. complain(tree, cut_short, "Captured only in part")
    end
    return (is_join(kind) and show_join or show_packet)(tree, bytes, kind)
end

-- A capture on a host shows a batch from UDP_SEGMENT or GRO as one datagram. Returns where its next
-- packet starts, or nil: at a line with the same magic, version and epoch.
local function find_next(raw, start)
    local prefix, epoch = raw:sub(start + 1, start + 3), raw:sub(start + 17, start + 20)
    local joins = is_join(KINDS[raw:byte(start + 4)])
    local step = joins and JOIN_LENGTH or LINE

    for at = start + step, prefix:sub(1, 2) == "WR" and #raw - 20 or 0, step do
        if raw:sub(at + 1, at + 3) == prefix and (joins or raw:sub(at + 17, at + 20) == epoch) then
            return at
        end
    end
end

function weir.dissector(datagram, pinfo, root)
    local raw, start, summaries = datagram:len() > 0 and datagram:raw() or "", 0, {}

    pinfo.cols.protocol = "Weir"
    while start do
        local next_start = find_next(raw, start)
        local bytes = next_start and datagram(start, next_start - start):tvb() or
            start > 0 and datagram(start):tvb() or datagram
        local tree = root:add(weir, bytes())

        summaries[#summaries + 1] = dissect_packet(tree, bytes)
        tree:append_text(", " .. summaries[#summaries])
        start = next_start
    end
    pinfo.cols.info = (#summaries > 1 and #summaries .. " packets: " or "") .. table.concat(summaries, "; ")
    return datagram:len()
end

-- For a box that serves another port.
local function try_weir(bytes, pinfo, root)
    if bytes:len() < LINE or bytes:reported_len() % LINE ~= 0 or number(bytes, 0, 2) ~= MAGIC or
        number(bytes, 2, 1) ~= VERSION or not KINDS[number(bytes, 3, 1)] then
        return false
    end
    weir.dissector(bytes, pinfo, root)
    return true
end

-- RPC

local function find_rpc_fault(bytes)
    if bytes:reported_len() < RPC_LENGTH then
        return "It is shorter than the header"
    elseif bytes:len() < RPC_LENGTH then
        return nil
    elseif number(bytes, 0, 1) ~= RPC_MAGIC then
        return "It does not start as a Weir RPC"
    elseif number(bytes, 3, 1) >= number(bytes, 12, 1) then
        return "Its part is not among its parts"
    end
end

local function dissect_rpc(tree, bytes)
    local magic, fault = bytes:len() > 0 and number(bytes, 0, 1) or 0, find_rpc_fault(bytes)
    local flags, text

    if magic ~= RPC_MAGIC and bit.rshift(magic, 4) == bit.rshift(RPC_MAGIC, 4) then
        return complain(tree, rpc_other_version, "Header version " .. magic % 16)
    elseif bytes:len() < RPC_LENGTH then
        return fault and complain(tree, rpc_malformed, fault) or "[Captured only in part]"
    end
    show(tree, bytes, 0, RPC_HEADER)
    if bytes:len() > RPC_LENGTH then
        tree:add(rpc_payload_field, bytes(RPC_LENGTH))
    end
    flags = bits_in(RPC_FLAGS, number(bytes, 2, 1))
    text = string.format("%s type=%d id=%d", flags.reply and table.remove(flags, 1) or "request",
        number(bytes, 1, 1), bytes(4, 4):uint())
    if number(bytes, 12, 1) > 1 then
        text = string.format("%s part=%d parts=%d", text, number(bytes, 3, 1), number(bytes, 12, 1))
    end
    if flags.reply then
        text = text .. " took_ns=" .. bytes(8, 4):uint()
    end
    return text .. bracketed(flags) .. (fault and " " .. complain(tree, rpc_malformed, fault) or "")
end

function rpc.dissector(bytes, pinfo, root)
    local tree = root:add(rpc, bytes())
    local summary = dissect_rpc(tree, bytes)

    tree:append_text(", " .. summary)
    pinfo.cols.protocol, pinfo.cols.info = "Weir RPC", summary
    return bytes:len()
end

-- One byte of magic is little to go by, so all the rest must make sense too.
local function try_rpc(bytes, pinfo, root)
    if bytes:len() < RPC_LENGTH or find_rpc_fault(bytes) or number(bytes, 15, 1) ~= 0 or
        bit.rshift(number(bytes, 2, 1), #RPC_FLAGS) ~= 0 or number(bytes, 13, 1) > 32 or
        number(bytes, 14, 1) > 32 then
        return false
    end
    rpc.dissector(bytes, pinfo, root)
    return true
end

local ports = DissectorTable.get("udp.port")

ports:add(PORT, weir)
ports:add_for_decode_as(rpc)
weir:register_heuristic("udp", try_weir)
rpc:register_heuristic("udp", try_rpc)
