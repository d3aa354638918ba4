local binaries = require "perfbpf.symbols.binaries"
local core = require "perfbpf.native"
local shelf = require "perfbpf.symbols.shelf"
local support = require "spec.support"

local function open_descriptors()
  return #core.list_directory("/proc/self/fd")
end

local function binary_at(known, path)
  local status = assert(core.stat(path))
  local mapping = {
    path = path, start = 1 << 40, inode = status.inode, mapped_at = core.wall_time(),
    major = status.device >> 8 & 0xfff, minor = status.device & 0xff | status.device >> 12 & 0xfff00,
  }
  return known:get(mapping, { pid = core.getpid() })
end

describe("a binary's file", function()
  it("can be read past those that are kept open, and after the end, with few descriptors", function()
    local dir <close> = support.directory()
    local bytes = assert(io.open(support.workload("profiled-plugin"))):read("a")
    collectgarbage()
    local before, known, all = open_descriptors(), binaries.new(), {}
    for index = 1, 160 do
      local path = ("%s/%d"):format(dir.path, index)
      assert(io.open(path, "w")):write(bytes):close()
      all[index] = binary_at(known, path)
    end
    for _, binary in ipairs(all) do
      assert.equal("ELF", binaries.file_of(binary):read(1, 3))
    end
    assert.equal(before + 128 + 16, open_descriptors())
    known:close()
    assert.is_nil(binaries.file_of(all[1]))
    support.shell(("cp %s %s"):format(support.workload("profiled"), all[2].path))
    do
      local files <close> = shelf.new()
      assert.equal("ELF", binaries.file_of(all[1], files):read(1, 3))
      assert.is_nil(binaries.file_of(all[2], files))
    end
    assert.equal(before, open_descriptors())
  end)
end)
