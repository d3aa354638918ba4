-- k.bytes, on the thread's name where the kernel keeps it. strings_spec.lua has what it shares with
-- k.user_bytes.
local harness = require "spec.compiler.harness"
local needs = require "spec.support.needs"
local pb = require "perfbpf"
local support = require "spec.support"

local k = pb.kernel

local function own_name()
  local stream <close> = assert(io.open("/proc/thread-self/comm"))
  return stream:read("l")
end

local function notes_of(run)
  run.loaded.program.note_losses()
  return table.concat(run.loaded.program.notes or {}, "\n")
end

describe("k.bytes", function()
  needs.in_each_test(function()
    needs.bpf()
    needs.btf()
  end)

  it("gives a variable count of the kernel's bytes, NULs included", function()
    local name, offset, parts = own_name(), pb.type("struct task_struct").fields.comm.offset, pb.count()
    local run <close> = harness.in_kernel(function(n)
      local s = k.bytes(k.task() + offset, n & 31)
      parts:add(s, s:sub(2), s:byte(-1), s:find("\0", 1, true) or 0, s == k.comm())
    end)
    run(#name)
    run(#name + 1)
    assert.equal(1, parts:get(name, name:sub(2), name:byte(-1), 0, true))
    assert.equal(1, parts:get(name .. "\0", name:sub(2) .. "\0", 0, #name + 1, false))
    parts:close()
  end)

  it('gives "" for a bad address, with a note that names it', function()
    local run <close> = harness.in_kernel(function(p, n) return k.bytes(p, n) == "" end)
    assert.is_true(run(8, 4))
    assert.equal("error", run(8, -1))
    support.contains(notes_of(run), 'k.bytes gave ""', "use k.user_bytes", "the count of k.bytes is negative")
  end)
end)
