local needs = require "spec.support.needs"
local pb = require "perfbpf"
local probing = require "spec.support.probing"
local returning = require "spec.support.returning"
local support = require "spec.support"

local PATH = support.workload("globbed")

--- The calls, the recursive calls and the unfinished ones, by function.
local function calls_of(result)
  local calls = {}
  for _, part in ipairs(result.functions) do
    assert.equal(part, result.functions[part.name])
    calls[part.name] = { part.calls, part.recursive_calls, part.unfinished }
  end
  return calls
end

describe("pb.funcstat on globs", function()
  needs.in_each_test(probing.needs_uprobes)

  it("measures each match once, and prints only those that were called", function()
    local result = assert(pb.funcstat({ "parse*", "*_body", "odd_plain" }, { command = { PATH } }))
    assert.equal(0, result.exit_code)
    assert.same({
      parse_header = { 3, 0, 0 }, parse_body = { 2, 3, 0 }, parse_never = { 0, 0, 0 },
      parse_chosen = { 7, 0, 0 }, parse_leaving = { 0, 0, 1 }, ["parse_number.isra.0"] = { 2, 0, 0 },
      odd_plain = { 8, 0, 0 },
    }, calls_of(result))
    local printed = tostring(result)
    support.contains(printed, "parse*: 5 of 6 functions called", "odd_plain: 8 calls", "parse_leaving never")
    assert.matches("\nparse_chosen +7 ", printed)
    assert.is_nil(printed:find("parse_never"))
  end)

  it("keeps apart the counts and histograms of many functions", function()
    needs.tracepoints()
    local result = assert(pb.funcstat({ PATH .. ":[pPo]*_[hbnocp]*", "libc:getp*", "libc:write*" },
      "syscalls:sys_enter_writev", { command = { PATH, "10" } }, { inherit = false }))
    assert.is_true(#result.functions > 16)
    for name, wanted in pairs { ["libc:writev"] = { 20, 20 }, ["libc:write"] = { 10, 0 } } do
      local part = result.functions[name]
      assert.same(wanted, { part.calls, part.counts["syscalls:sys_enter_writev"] })
      assert.equal(wanted[1], part.histograms.wall_time.series[1].total)
    end
  end)

  it("says how many matches it leaves out, and how to get them", function()
    returning.needs_probes()
    local glob, target = returning.SWITCHING .. ":yielding*", { command = { "true" } }
    local result = assert(pb.funcstat(glob, target))
    assert.same({ [glob] = 1 }, result.left_out)
    support.contains(result, "0 of 1 function called; 1 more left out", "yielding_by_jump",
      'returns = "kernel"')
    local whole = assert(pb.funcstat(glob, target, { returns = "kernel" }))
    assert.same({ 2, 0 }, { #whole.functions, whole.left_out[glob] })
    assert.is_nil(tostring(whole):find("left out"))
  end)

  it("follows Go's functions", function()
    returning.needs_probes()
    local result = assert(pb.funcstat(returning.growing() .. ":main.[bd]*",
      { command = { "sh", "-c", returning.growing() .. " 2>/dev/null" } }))
    assert.same({
      [returning.growing() .. ":main.big"] = { 20, 0, 0 },
      [returning.growing() .. ":main.deep"] = { 20, 1000, 0 },
    }, calls_of(result))
    assert.equal(7, result.exit_code)
  end)

  it("measures the kernel's functions", function()
    needs.pmu("kprobe")
    local calls = calls_of(assert(pb.funcstat("kprobe:vfs_write*", { command = { PATH, "20" } })))
    assert.same({ { 20, 0, 0 }, { 40, 0, 0 } }, { calls["kprobe:vfs_write"], calls["kprobe:vfs_writev"] })
  end)
end)
