local event = require "perfbpf.event"
local needs = require "spec.support.needs"
local pb = require "perfbpf"
local support = require "spec.support"

local OPENAT = "syscalls:sys_enter_openat"

describe("the copy that the kernel adds to a system call's record", function()
  needs.in_each_test(function()
    needs.bpf()
    needs.tracepoints()
    local fields = assert(event.payload_of_id(assert(pb.attr(OPENAT)).config)).fields
    needs.that(fields[#fields].name == "__filename_val", "a kernel that copies system calls' strings")
  end)

  it("is the same string in a program as in a sample", function()
    local path = "/no/such/file"
    local child <close> = assert(pb.spawn({ "cat", path, path }, { stderr = "/dev/null" }))
    local seen <close> = assert(pb.map { type = "hash", key = "char[256]", value = "u64" })
    local link <close> = assert(pb.probe(OPENAT, function(ctx) seen:add(ctx.__filename_val, 1) end, child))
    local set <close> = assert(pb.open({ OPENAT, sample_period = 1 }, child))
    local reader <close> = assert(set:reader())
    child:wait() -- cat fails
    local sampled, unread = {}, 0
    for name in reader:fields("data.__filename_val") do
      sampled[name] = (sampled[name] or 0) + 1
    end
    for name, count in pairs(sampled) do
      unread = unread + count - (seen:get(name) or 0)
    end
    -- A name whose page was not resident ends its run, and is not counted as "".
    assert.same({ 2, 2, unread }, { sampled[path], seen:get(path), link:stats().errors })
  end)

  it("is refused where it is a buffer, with no NUL to end it", function()
    support.contains(support.refusal(pb.probe("syscalls:sys_enter_write", function(ctx)
      return ctx.__buf_val == "x"
    end)), "only after the program has run", "k.user_read(type, ctx.buf)")
    support.contains(support.refusal(pb.probe("syscalls:sys_enter_sethostname", function(ctx)
      return ctx.__name_val == "x"
    end)), "ctx.name")
  end)
end)
