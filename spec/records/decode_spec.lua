-- Records that no test machine writes, laid out as linux/perf_event.h describes them.
local core = require "perfbpf.native"
local pb = require "perfbpf"

local function words(...)
  return ("<" .. ("i8"):rep(select("#", ...))):pack(...)
end

local function decode(fields, type, body, misc)
  local attr = pb.attr("dummy")
  for name, value in pairs(fields) do
    attr[name] = value
  end
  local bytes = ("<I4I2I2"):pack(type, misc or 0, 8 + #body) .. body
  return core.record_stream("e", attr):decode(bytes)
end

local function sample(field, body, fields)
  fields = fields or {}
  fields.sample_type = { field }
  local record, is_whole = decode(fields, 9, body)
  assert.is_true(is_whole)
  return record[field]
end

describe("a sample", function()
  it("has its fields in the kernel's order", function()
    local record = decode({
      sample_type = {
        "identifier", "ip", "tid", "time", "addr", "id", "stream_id", "cpu", "period", "callchain",
        "raw", "weight", "transaction", "phys_addr", "cgroup", "data_page_size", "code_page_size",
        "aux",
      },
    }, 9, words(1, 2, 4 << 32 | 3, 5, 6, 7, 8, 9, 10, 2, -512, 11) .. ("<s4"):pack("four")
      .. words(12, 13, 14, 15, 16, 17) .. ("<s8"):pack("auxbytes"), 2 | 1 << 14)
    assert.same({
      kind = "sample", event = "e", identifier = 1, ip = 2, pid = 3, tid = 4, time = 5, addr = 6,
      id = 7, stream_id = 8, cpu = 9, period = 10, callchain = { -512, 11 }, raw = "four",
      weight = 12, transaction = 13, phys_addr = 14, cgroup = 15, data_page_size = 16,
      code_page_size = 17, aux = "auxbytes", cpumode = "user", exact_ip = true,
    }, record)
  end)

  it("has a branch stack", function()
    local stack = sample("branch_stack", words(2, 31, 100, 200, 1 | 77 << 4 | 4 << 20, 300, 400, 2),
      { branch_sample_type = { "any", "hw_index" } })
    assert.same({ 2, 31 }, { #stack, stack.hw_idx })
    assert.same({ 100, 200, true, false, 77, 4 }, {
      stack[1].from, stack[1].to, stack[1].mispred, stack[1].predicted, stack[1].cycles,
      stack[1].type,
    })
    assert.same({ 300, 400, true }, { stack[2].from, stack[2].to, stack[2].predicted })
  end)

  it("has branch counters when it asks for them, or another member of its group does", function()
    local branches, rest = words(2, 100, 200, 0, 300, 400, 0), words(55, 7 << 46)
    for asked, counters in pairs { any = words(3, 4), ["any|counters"] = words(3, 4), ["any|user"] = "" } do
      local record = decode({ sample_type = "branch_stack|weight|data_src", branch_sample_type = asked }, 9,
        branches .. counters .. rest)
      assert.same({ 55, "mmio", 400 },
        { record.weight, record.data_src.mem_region, record.branch_stack[2].to })
      assert.equal(counters ~= "" and 4 or nil, record.branch_stack[2].counters)
    end
  end)

  it("names the parts of data_src", function()
    local load, l3_hit, hitm, l2_tlb_hit = 0x02, 0x42 << 5, 0x10 << 19, 0x12 << 26
    local source = sample("data_src", words(load | l3_hit | hitm | l2_tlb_hit | 3 << 33 | 1 << 37))
    assert.same({ "load", "hit|l3", "hitm", "hit|l2", "l3", true }, {
      source.mem_op, source.mem_lvl, source.mem_snoop, source.mem_dtlb, source.mem_lvl_num,
      source.mem_remote,
    })
  end)

  it("splits a weight struct", function()
    assert.same({ var1_dw = 1, var2_w = 2, var3_w = 3 },
      sample("weight_struct", ("<I4I2I2"):pack(1, 2, 3)))
  end)

  it("has no registers and no stack when it is of a kernel thread", function()
    assert.same({ abi = 0 }, sample("regs_user", words(0), { sample_regs_user = 7 }))
    assert.equal("", sample("stack_user", words(0), { sample_stack_user = 64 }))
  end)

  it("arrives as bytes when it is cut short anywhere", function()
    local body = words(2, 1, 2, 16) .. ("x"):rep(16) .. words(16)
    local fields = { sample_type = { "callchain", "stack_user" }, sample_stack_user = 16 }
    assert.equal(16, #decode(fields, 9, body).stack_user)
    for size = 0, #body - 1 do
      local record, is_whole = decode(fields, 9, body:sub(1, size))
      assert.same({ "unknown", body:sub(1, size), false }, { record.kind, record.raw, is_whole })
    end
  end)
end)

describe("a record of kind", function()
  local TASK = ("<I4I4"):pack(3, 4)
  for type, case in pairs {
    [1] = { TASK .. words(5, 6, 7) .. "/bin/x\0\0", {
      kind = "mmap", pid = 3, tid = 4, addr = 5, len = 6, pgoff = 7, filename = "/bin/x",
      mmap_data = false,
    } },
    [2] = { words(5, 6), { kind = "lost", id = 5, lost = 6 } },
    [5] = { words(5, 6, 7), { kind = "throttle", time = 5, id = 6, stream_id = 7 } },
    [6] = { words(5, 6, 7), { kind = "unthrottle", time = 5, id = 6, stream_id = 7 } },
    [8] = { TASK .. words(9), { kind = "read", pid = 3, tid = 4, read = { value = 9 } } },
    [11] = { words(5, 6, 1), { kind = "aux", aux_offset = 5, aux_size = 6, flags = 1 } },
    [12] = { TASK, { kind = "itrace_start", pid = 3, tid = 4 } },
    [13] = { words(5), { kind = "lost_samples", lost = 5 } },
    [15] = { TASK, {
      kind = "switch_cpu_wide", next_prev_pid = 3, next_prev_tid = 4, out = false, preempt = false,
    } },
    [20] = { words(5) .. ("<I2I2"):pack(1, 3) .. "abcd", {
      kind = "text_poke", addr = 5, old_len = 1, new_len = 3, old_bytes = "a", new_bytes = "bcd",
    } },
    [21] = { words(5), { kind = "aux_output_hw_id", hw_id = 5 } },
    [22] = { words(5, 1, 6), { kind = "callchain_deferred", cookie = 5, callchain = { 6 } } },
  } do
    it(case[2].kind .. " decodes, with its sample_id", function()
      local expected = case[2]
      expected.event, expected.cpu = "e", 12
      expected.sample_id = { pid = 3, tid = 4, time = 11, cpu = 12, identifier = 13 }
      local fields = { sample_id_all = true, sample_type = { "tid", "time", "cpu", "identifier" } }
      assert.same(expected, (decode(fields, type, case[1] .. TASK .. words(11, 12, 13))))
    end)
  end

  it("99 arrives with its bytes", function()
    assert.same({ kind = "unknown", event = "e", type = 99, misc = 7, raw = "12345678" },
      (decode({}, 99, "12345678", 7)))
  end)
end)
