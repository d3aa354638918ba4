local core = require "perfbpf.native"
local format = require "perfbpf.event.format"
local support = require "spec.support"

--- A format file from `{ declaration, size, signed }` rows, laid end to end.
local function format_file(rows)
  local lines, offset = { "name: test", "ID: 7", "format:" }, 0
  for _, row in ipairs(rows) do
    local line = "\tfield:%s;\toffset:%d;\tsize:%d;\tsigned:%d;"
    lines[#lines + 1], offset = line:format(row[1], offset, row[2], row[3] or 0), offset + row[2]
  end
  return table.concat(lines, "\n") .. '\n\nprint fmt: "x\n\tfield:int no;\toffset:0;\tsize:4;"\n'
end

local function decode(rows, bytes)
  return core.layout(assert(format.parse(format_file(rows), "test:test"))):decode(bytes)
end

describe("tracepoint formats", function()
  it("go by the kernel's size and sign, whatever the C type", function()
    assert.same({ fd = 1 << 40, delta = -2, name = 4096, on = true, letter = 65 }, decode({
      { "my_fd_t fd", 8 }, { "my_t delta", 2, 1 }, { "const char *name", 8 }, { "bool on", 1 },
      { "char letter", 1, 1 },
    }, string.pack("<i8i2i8BB", 1 << 40, -2, 4096, 1, 65)))
  end)

  it("give a system call's int arguments as the call sees them", function()
    assert.same({ dfd = -100, pid = -1, fd = 3, count = 1 << 40 }, decode({
      { "int dfd", 8 }, { "pid_t pid", 8 }, { "unsigned int fd", 8 }, { "size_t count", 8 },
    }, string.pack("<i8i8i8i8", 0xffffff9c, -1, 7 << 32 | 3, 1 << 40)))
  end)

  it("read fixed arrays, with lengths that are expressions too", function()
    local values = { comm = "ab", args = { 1, 2 }, ip = { 10, 0, 0, 1 }, grid = { -1, 2, 3, 4 } }
    assert.same(values, decode({
      { "char comm[TASK_COMM_LEN]", 4 }, { "unsigned long args[2]", 16 },
      { "__u8 ip[sizeof(struct in_addr)]", 4 }, { "my_t grid[2][2]", 8, 1 },
    }, "ab\0x" .. string.pack("<i8i8BBBBi2i2i2i2", 1, 2, 10, 0, 0, 1, -1, 2, 3, 4)))
  end)

  it("read dynamic strings and arrays", function()
    local locators = string.pack("<I2I2I2I2I2I2", 12, 3, 7, 4, 19, 8)
    assert.same({ path = "ls", near = "abc", ids = { 5, 6 } }, decode({
      { "__data_loc char[] path", 4 }, { "__rel_loc char[] near", 4 },
      { "__data_loc u32[] ids", 4 },
    }, locators .. "ls\0abc\0" .. string.pack("<I4I4", 5, 6)))
  end)

  it("let a last field of size 0 run to the end", function()
    assert.same({ n = 1, buf = "hi" }, decode({ { "u8 n", 1 }, { "char buf[]", 0 } }, "\1hi\0\0"))
    assert.same({ n = 1, ips = { 7 } }, decode({ { "u8 n", 1 }, { "u32 ips[]", 0 } }, "\1\7\0\0\0"))
  end)

  it("give bytes for what has no integer form", function()
    local rows = { { "struct pair pairs[2]", 8 }, { "uuid_t id", 3 } }
    assert.same({ pairs = "12345678", id = "a\0c" }, decode(rows, "12345678a\0c"))
  end)

  it("keep both fields of one name", function()
    assert.same({ id = 1, id_2 = 2 }, decode({ { "u8 id", 1 }, { "u8 id", 1 } }, "\1\2"))
  end)

  it("refuse a file that they cannot read whole", function()
    for _, line in ipairs {
      "int x;\toffset:a;", "int x;\toffset:99999999999999999999;\tsize:4;", "*;\toffset:0;size:4;",
    } do
      local payload, problem = format.parse("\tfield:" .. line, "test:test")
      assert.is_nil(payload)
      support.contains(problem, "unexpected line")
    end
    assert.same({ nil, "it lists no fields" }, { format.parse("", "test:test") })
  end)
end)
