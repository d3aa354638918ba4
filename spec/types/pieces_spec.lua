-- The kernel's BTF as it is read where it cannot be mapped.
local KINDS = require("perfbpf.types.btf").KINDS
local core = require "perfbpf.native"
local file = require "perfbpf.system.file"
local needs = require "spec.support.needs"
local support = require "spec.support"

local VMLINUX = "/sys/kernel/btf/vmlinux"
local STRUCTS = 1 << KINDS.STRUCT

local function anonymous_kib()
  return tonumber(assert(file.read("/proc/self/status")):match("RssAnon:%s*(%d+)"))
end

local function descriptors()
  return #core.list_directory("/proc/self/fd")
end

describe("BTF that is read in pieces", function()
  needs.in_each_test(needs.btf)

  it("has what libbpf finds in it", function()
    local pieces <close> = assert(core.btf_file(VMLINUX, nil, true))
    local whole <close> = assert(core.btf())
    local count = whole:count()
    for id = count - 1, 1, -97 do
      local record = whole:record(id)
      assert.equal(record, pieces:record(id))
      assert.equal(whole:text((("I4"):unpack(record))), pieces:text((("I4"):unpack(record))))
    end
    assert.equal(whole:find("sock", KINDS.STRUCT), (pieces:find("sock", STRUCTS, 0)))
    assert.equal(whole:find("pid_type", KINDS.ENUM), pieces:find_enumerator("PIDTYPE_TGID"))
    assert.is_true(pieces:is_whole())
  end)

  it("keeps little of it and no descriptor, until it is searched often", function()
    local memory, open = anonymous_kib(), descriptors()
    local pieces <close> = assert(core.btf_file(VMLINUX, nil, true))
    local half_kib = core.stat(VMLINUX).size // 2048
    assert.is_nil(pieces:find("no such name", STRUCTS, 0))
    assert.is_true(anonymous_kib() - memory < half_kib)
    assert.equal(open, descriptors())
    for _ = 1, 25 do
      pieces:find("no such name", STRUCTS, 0)
    end
    assert.is_true(anonymous_kib() - memory > half_kib)
  end)

  it("does not take what it cannot read for absent", function()
    local directory <close> = support.directory()
    local path = directory.path .. "/vmlinux"
    assert(file.write(path, assert(file.read(VMLINUX))))
    local pieces <close> = assert(core.btf_file(path, nil, true))
    assert(os.rename(path, path .. ".away"))
    support.raises(function() pieces:find("sock", STRUCTS, 0) end, "cannot read the kernel's types")
    assert(os.rename(path .. ".away", path))
    assert.is_number((pieces:find("sock", STRUCTS, 0)))
  end)
end)
