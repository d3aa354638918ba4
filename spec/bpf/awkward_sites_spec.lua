-- Uprobes on instructions that the kernel would skip, or cannot probe.
local avx = require "perfbpf.symbols.avx"
local errno = require "perfbpf.util.errno"
local event = require "perfbpf.event"
local many = require "spec.support.many"
local needs = require "spec.support.needs"
local pb = require "perfbpf"
local probing = require "spec.support.probing"
local support = require "spec.support"

local k = pb.kernel
local PATH = support.workload("awkward")
local ENTRY, RETURN = "uprobe:" .. PATH .. ":", "uretprobe:" .. PATH .. ":"

--- The sums by event of what a function gives while the workload runs, which must get its results right.
local function sums_of(events, value_of, step, options)
  local child <close> = assert(pb.spawn { PATH, step })
  local sums <close> = assert(pb.map { type = "hash", key = "char[200]", value = "s64" })
  local link <close> =
    assert(pb.probe(events, function() sums:add(k.probe(), value_of()) end, child, options))
  assert(child:wait())
  local by_name = {}
  for name, sum in pairs(sums) do
    by_name[name:match("[^:]*$")] = sum
  end
  return by_name, table.concat(link.notes, "\n")
end

describe("the size of an AVX instruction", function()
  it("takes in its prefix, its operand and its immediate", function()
    for _, bytes in ipairs {
      "\xc5\xf8\x77", -- vzeroupper
      "\xc5\xf9\x74\xc0", -- vpcmpeqb %xmm0, %xmm0, %xmm0
      "\xc5\xf9\x70\x54\x24\xe8\x00", -- vpshufd $0, -24(%rsp), %xmm2
      "\xc4\xe2\x7d\x78\x05\1\2\3\4", -- vpbroadcastb 0x4030201(%rip), %ymm0
      "\x64\xc5\xf9\xeb\x04\x25\1\2\3\4", -- vpor %fs:0x4030201, %xmm0, %xmm0
      "\x62\xe2\x7d\x48\x7a\xc6", -- vpbroadcastb %esi, %zmm16
      "\x62\xf3\x7d\x48\x71\x87\1\2\3\4\5", -- vpshldd $5, 0x4030201(%rdi), %zmm0, %zmm0
    } do
      assert.equal(#bytes, avx.decode(bytes .. "\x90\x90").size)
    end
  end)
end)

describe("a uprobe on a function that starts with AVX", function()
  needs.in_each_test(function()
    probing.needs_uprobes()
    needs.that(needs.is_x86(), "x86-64")
    needs.decoder()
    local info <close> = assert(io.open("/proc/cpuinfo"))
    needs.that(info:read("a"):find(" avx "), "a CPU with AVX")
  end)

  it("has the function's own arguments and address", function()
    local address = require("perfbpf.symbols.elf").open(PATH):symbols("moved_once")[1].address
    local function value() return k.arg(1) + (k.ip() == address and 1000 or 0) end
    assert.same({ moved_once = 3006, moved_far = 60 }, (sums_of(ENTRY .. "moved_*", value, "avx")))
  end)

  it("has its caller in the stack", function()
    local counts = assert(pb.count(ENTRY .. "moved_once", k.user_stack, { command = { PATH, "avx" } }))
    local row = counts:rows()[1]
    assert.same({ "moved_once", "doubles_rightly", 3 }, { row[1][1], row[1][2], row.value })
  end)

  it("pairs its returns with their entries, in either way", function()
    for _, returns in ipairs { "kernel", "in_place" } do
      local function value() return k.retval() + 100 * k.arg(1) end
      local sums = sums_of(RETURN .. "moved_once", value, "avx", { returns = returns })
      assert.same({ moved_once = 612 }, sums)
    end
  end)

  it("has its calls timed by funcstat", function()
    local result = assert(pb.funcstat(PATH .. ":moved_far", { command = { PATH, "avx" } }))
    assert.equal(3, result.calls)
  end)

  it("takes an attr that was made from its name, and refuses one that names the instruction", function()
    local attr = assert(pb.attr(RETURN .. "moved_once"))
    assert(event.parse(attr))
    attr.probe_offset = assert(event.parse_one(ENTRY .. "moved_once")).variants[1].site.start
    support.contains(support.refusal(event.parse(attr)), "AVX instruction at moved_once+0")
  end)

  it("is refused if the next instruction would see other values, or other hits", function()
    for _, place in ipairs { "stuck_in_register+0", "stuck_in_loop+0", "stuck_shared+0", "moved_far+4" } do
      local message, code = support.refusal(event.parse(ENTRY .. place))
      support.contains(message, "AVX instruction at " .. place)
      assert.equal(errno.EOPNOTSUPP, code)
    end
  end)

  it("leaves all of those out of a glob for one reason", function()
    support.contains(assert(event.parse(ENTRY .. "[ms][ot][vu]*"))[1].fallbacks[1],
      "leaves out stuck_in_loop, stuck_in_register, stuck_shared (the kernel would skip")
  end)
end)

describe("a uprobe on the C library", function()
  it("sees memset and strchr, whichever implementations this CPU uses", function()
    probing.needs_uprobes()
    needs.decoder()
    local function is_marked() return k.arg(2) == 0x7b and 1 or 0 end
    assert.same({ memset = 5, strchr = 5 },
      (sums_of({ "uprobe:libc:memset", "uprobe:libc:strchr" }, is_marked, "libc", { inherit = false })))
  end)
end)

describe("an instruction that the kernel cannot probe, in a file that the target has yet to map", function()
  needs.in_each_test(probing.needs_uprobes)

  it("is refused with inherit = false, and for one thread", function()
    local child <close> = assert(pb.spawn { PATH })
    support.contains(support.refusal(pb.probe(ENTRY .. "odd_locked", many.one, child, { inherit = false })),
      "odd_locked", "cannot probe the instruction")
    -- Until its exec the child has this process's libraries, which may call for probes in place.
    local thread, options = { tid = child.pid }, { returns = "kernel" }
    support.contains(support.refusal(pb.probe(RETURN .. "odd_locked", many.one, thread, options)),
      "odd_locked", "cannot probe the instruction")
  end)

  it("leaves a note on a plain count, which strict refuses", function()
    local events, command = { ENTRY .. "odd_locked", ENTRY .. "odd_rare" }, { command = { PATH } }
    local result = assert(pb.stat(events, command, { inherit = false }))
    support.contains(result.notes[1], "odd_locked' never fires")
    assert.same({ 1, 1 }, { #result.notes, result.counts[events[2]] })
    support.contains(support.refusal(pb.open(events[1], "self", { strict = true })), "never fires")
  end)

  it("is left out of a glob with a note", function()
    local sums, notes = sums_of(ENTRY .. "odd_*", many.one, nil, { inherit = false })
    assert.same({ odd_rare = 1 }, sums)
    support.contains(notes, "leaves out odd_locked")
  end)
end)
