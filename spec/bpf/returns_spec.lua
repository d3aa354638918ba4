local needs = require "spec.support.needs"
local pb = require "perfbpf"
local probing = require "spec.support.probing"
local returning = require "spec.support.returning"
local sites = require "perfbpf.event.sites"
local support = require "spec.support"

local k = pb.kernel
local PLAIN, SWITCHING, offset_of = returning.PLAIN, returning.SWITCHING, returning.offset_of

--- Adds up what a kernel-side function gives on each hit. Gives the hits, the sum and the link's notes.
local function total(event, value, command, options)
  local sums <close> = assert(pb.map { type = "array", value = "s64", max_entries = 2 })
  local child <close> = assert(pb.spawn(command, { stdout = "/dev/null", stderr = "/dev/null" }))
  local link <close> = assert(pb.probe(event, function()
    sums:add(0, 1)
    sums:add(1, value())
  end, child, options))
  child:wait()
  link:stats()
  return sums:get(0), sums:get(1), table.concat(link.notes, "\n"), child.exit_code
end

local function is_in_place(name, options)
  local spec = assert(sites.parse("uretprobe:" .. name, options))
  return spec.probe.sites[1].is_return == true, spec.fallbacks[1]
end

describe("a return probe", function()
  needs.in_each_test(returning.needs_probes)

  it("is the kernel's, unless the program throws or switches stacks", function()
    assert.is_false((is_in_place(PLAIN .. ":leaf")))
    assert.is_true((is_in_place(SWITCHING .. ":leaf")))
    assert.is_false((is_in_place(SWITCHING .. ":leaf", { returns = "kernel" })))
    assert.is_true((is_in_place(returning.throwing() .. ":check")))
  end)

  it("in a library goes by what the target's other files do", function()
    for path, wanted in pairs { [PLAIN] = false, [SWITCHING] = true } do
      local child <close> = assert(pb.spawn { path })
      local target = assert(require("perfbpf.system.target").resolve(child))
      assert.equal(wanted, (is_in_place("libc:getppid", { target = target })))
    end
  end)

  it("in place sees every exit of a switch and a cold part, with or without symbols", function()
    for _, path in ipairs { PLAIN, PLAIN .. "-stripped" } do
      if path ~= PLAIN then
        needs.libdw()
      end
      assert.same({ 80, 10 * 28, "", 7 }, { total("uretprobe:" .. path .. ":branchy", k.retval,
        { path, "call", "80" }, { returns = "in_place" }) })
    end
  end)

  it("in place shows the caller's address and stack, as the kernel's does", function()
    local seen = {}
    for _, returns in ipairs { "kernel", "in_place" } do
      local function low_bits() return (k.ip() & 0xfff) << 16 | k.sp() & 15 end
      seen[returns] = { total("uretprobe:" .. PLAIN .. ":branchy", low_bits, { PLAIN, "call", "8" },
        { returns = returns }) }
    end
    assert.same(seen.kernel, seen.in_place)
  end)

  it("falls back for a tail call, direct or not", function()
    for name, cause in pairs { by_jump = "leaves by a jump", by_pointer = "may leave by an indirect jump" } do
      local in_place, note = is_in_place(SWITCHING .. ":" .. name)
      assert.is_false(in_place)
      support.contains(note, cause, "if it switches stacks", "makecontext in returning-switching")
    end
  end)

  it("is named in a note when the target dies under it", function()
    local _, _, notes, exit_code = total("uretprobe:" .. SWITCHING .. ":yielding_by_jump", k.retval,
      { SWITCHING, "yield", "5" })
    assert.is_nil(exit_code)
    support.contains(notes, "a process of the target died of SIG", "yielding_by_jump")
  end)

  it("is refused where it is sure to do harm, by name, by offset or in an attr", function()
    local libc = assert(sites.parse("uprobe:libc:malloc")).probe.path
    for _, place in ipairs { { libc, "_setjmp" }, { libc, "swapcontext" }, { PLAIN, "_start" } } do
      local path, name = table.unpack(place)
      local attr = assert(pb.attr(("uprobe:%s:%s"):format(path, name)))
      attr.config = 1
      local child <close> = assert(pb.spawn { "true" })
      for _, event in ipairs {
        ("uretprobe:%s:%s"):format(path, name), ("uretprobe:%s:%s"):format(path, offset_of(path, name)), attr,
      } do
        support.contains(support.refusal(pb.probe(event, function() end, child)), "would break the program")
        support.contains(support.refusal(pb.open(event, child)), "would break the program")
      end
      support.contains(support.refusal(pb.perf_event_open(attr, child.pid)), "would break the program")
    end
    local stripped = PLAIN .. "-stripped"
    local file <close> = assert(require("perfbpf.symbols.elf").open(stripped))
    local entry_point = ("uretprobe:%s:%d"):format(stripped, file:offset_of(file.entry))
    support.contains(support.refusal(sites.parse(entry_point)), "no call leads there")
  end)

  it("in an attr is the kernel's, with a note where that is a risk", function()
    local attr = assert(pb.attr("uretprobe:" .. SWITCHING .. ":leaf"))
    local target = { command = { SWITCHING }, stdout = "/dev/null" }
    support.contains(assert(pb.stat(attr, target)).notes[1], "given as an attr")
    support.contains(support.refusal(pb.stat(attr, target, { strict = true })), "given as an attr")
  end)

  it("says what is missing without libcapstone", function()
    needs.that(needs.is_x86(), "x86-64")
    needs.program("unshare")
    local hide = [[unshare -m sh -c 'for f in /usr/lib/*/libcapstone.so.?; do mount --bind /dev/null $f; done
      exec "$@"' sh]]
    local output = support.lua(([[
      local spec = assert(require("perfbpf.event.sites").parse("uretprobe:%s:leaf"))
      print(spec.fallbacks[1])]]):format(SWITCHING), hide)
    support.contains(output, "libcapstone", "the kernel's return probe")
  end)

  it("takes only the values of `returns` that there are", function()
    support.raises(function()
      pb.probe("uretprobe:libc:malloc", function() end, "self", { returns = "inplace" })
    end, "in_place")
  end)
end)

describe("a probe on Go", function()
  needs.in_each_test(returning.needs_probes)

  local function go(kind, name, value, suffix)
    local path = returning.growing() .. (suffix or "")
    return total(("%s:%s:%s"):format(kind, path, name), value, { path })
  end

  it("reads arguments from Go's registers, and then from its stack", function()
    local function digits()
      return k.arg(1) + 10 * k.arg(2) + 100 * k.arg(4) + 1000 * k.arg(9) + 10000 * k.arg(10)
    end
    assert.same({ 1, 109421, "", 7 }, { go("uprobe", "main.add", digits) })
    assert.same({ 1, 55, "", 7 }, { go("uretprobe", "main.add", k.retval, "-stripped") })
  end)

  it("hits once for each call that grows the stack, and shows the function's own address", function()
    local file <close> = assert(require("perfbpf.symbols.elf").open(returning.growing()))
    assert.same({ 20, 20 * file:symbols("main.big")[1].address, "", 7 }, { go("uprobe", "main.big", k.ip) })
  end)

  it("sees returns in a stripped program, given an offset", function()
    local offset = offset_of(returning.growing(), "main.big")
    assert.same({ 20, 40, "", 7 }, { go("uretprobe", offset, k.retval, "-stripped") })
  end)

  it("finds the same function by name in a stripped program, and not its wrapper", function()
    for _, name in ipairs { "runtime.memmove", "runtime.newproc", "runtime.args" } do
      local stripped = assert(sites.parse(("uprobe:%s-stripped:%s"):format(returning.growing(), name)))
      assert.equal(1, #stripped.variants)
      assert.equal(offset_of(returning.growing(), name), ("%#x"):format(stripped.probe.sites[1].start))
    end
  end)

  it("compiles a program again that was compiled for C's registers", function()
    local seen <close> = assert(pb.map { type = "array", value = "s64", max_entries = 1 })
    local program <close> = assert(pb.program("uprobe", function() seen:set(0, k.arg(2)) end))
    local directory <close> = support.directory()
    local own = directory.path .. "/growing"
    support.shell(("cp %s %s"):format(returning.growing(), own))
    for _, method in ipairs { "attach_perf_event", "attach_perf_event_raw" } do
      local _ <close> = assert(program[method](program, "uprobe:" .. own .. ":main.add"))
      seen:set(0, 0)
      support.shell(own)
      assert.equal(2, seen:get(0))
    end
  end)

  it("never gets the kernel's return probe", function()
    local name = "uretprobe:" .. returning.growing()
    support.contains(support.refusal(sites.parse(name .. ":main.big", { returns = "kernel" })),
      "Go moves its stacks")
    support.contains(support.refusal(sites.parse(name .. ":runtime.morestack_noctxt")), "leaves by a jump")
  end)
end)

describe("a probe's name", function()
  needs.in_each_test(probing.needs_uprobes)

  it("may hold commas in its directory", function()
    local directory <close> = support.directory()
    local path = directory.path .. "/a,{b}/returning"
    support.shell(("mkdir '%s/a,{b}' && cp %s '%s'"):format(directory.path, PLAIN, path))
    local result = assert(pb.stat(("uprobe:%s:branchy,page-faults"):format(path),
      { command = { path, "call", "5" }, stdout = "/dev/null" }))
    assert.equal(5, result.counts[("uprobe:%s:branchy"):format(path)])
  end)

  it("keeps the punctuation of Go's and C++'s functions", function()
    local grammar = require "perfbpf.event.grammar"
    for _, name in ipairs {
      "main.Pair[int,string]", "main.F[struct { a, b int }]", "ns::operator<", "ns::operator<<(int, int)",
      "ns::operator,(a)", "f<a<b>, c>(int, int)", "main::{lambda(int, int)#1}::operator()",
    } do
      local items = assert(grammar.split(("{uprobe:./app:%s,cycles},cs"):format(name), function(word)
        return word == "uprobe", true
      end))
      assert.same({ "uprobe:./app:" .. name, "cycles", "cs" },
        { items[1].members[1].text, items[1].members[2].text, items[2].members[1].text })
    end
  end)

  it("is refused for a debug file, with the cause", function()
    needs.program("objcopy")
    local directory <close> = support.directory()
    support.shell(("objcopy --only-keep-debug %s %s/debug"):format(PLAIN, directory.path))
    support.contains(support.refusal(sites.parse("uprobe:" .. directory.path .. "/debug:leaf")),
      "is a debug file")
  end)
end)
