-- Types and prototypes from DWARF.
local c = require "perfbpf.types.c"
local debug_info = require "perfbpf.symbols.debug_info"
local elf = require "perfbpf.symbols.elf"
local needs = require "spec.support.needs"
local support = require "spec.support"

local PASSING = support.workload("passing")

--- Each member as "offset declaration", with a bit field's first bit and width.
local function layout_of(described)
  local lines = {}
  local function list(holder, start)
    for _, field in ipairs(holder.fields) do
      if field.name then
        local bits = field.bit_size and (":%d:%d"):format(field.bit_offset, field.bit_size) or ""
        lines[#lines + 1] = ("%d%s %s"):format(start + field.offset, bits, c.spell(field.type, field.name))
      else
        list(field.type, start + field.offset)
      end
    end
  end
  list(described, 0)
  return table.concat(lines, "\n"):gsub("long int", "long"):gsub("short int", "short")
end

local NODE = [[
0 long id
8 const char *label
16 struct node *next
24 char tag[6]
30 short grid[2][3]
44 int number
44 unsigned char bytes[4]
48:0:3 unsigned int low
48:3:7 int middle
49:2:1 _Bool flag
52 enum colour colour
56 port_t port
64 int (*callback)(struct node *, ...)
72 struct hidden *hidden
80 long tail[] ]]

local function check_node(path)
  local info = assert(debug_info.open(path))
  local node = assert(info:type("struct node"))
  assert.equal(NODE, layout_of(node) .. " ")
  assert.equal(80, node.size)
  assert.equal(node, c.member(node, "next").type.target())
  assert.same({ RED = 0, GREEN = 200, BELOW = -3 }, assert(info:type("enum colour")).values)
end

local function prototype_of(path, name)
  local file <close> = assert(elf.open(path))
  local prototype, message = assert(debug_info.of(file)):prototype_at(file:symbols(name)[1].address)
  return prototype and c.spell_prototype(prototype), message
end

local function build(dir, command, sources)
  for name, text in pairs(sources or {}) do
    assert(io.open(dir.path .. "/" .. name, "w")):write(text):close()
  end
  local output, status = support.shell(("cd %s && %s"):format(dir.path, command))
  assert(status == 0, output)
end

describe("DWARF's types", function()
  needs.in_each_test(needs.libdw)

  it("have their layout in version 5, and in version 4 with type units and compression", function()
    check_node(PASSING)
    check_node(PASSING .. "-dwarf4")
  end)

  it("are found where dwz has moved them, and refused if that file is gone", function()
    needs.program("dwz")
    local dir <close> = support.directory()
    build(dir, ("cp %s one && cp one two && dwz -m shared -M $PWD/shared one two && cp two three")
      :format(PASSING))
    check_node(dir.path .. "/one")
    assert.equal("long int changed(long int wanted)", (prototype_of(dir.path .. "/one", "changed")))
    os.remove(dir.path .. "/shared")
    support.contains(support.refusal(debug_info.open(dir.path .. "/three")), "/shared; install that file")
  end)

  it("have C++'s namespaces, templates and inherited members", function()
    local path = needs.workload("classes", "g++")
    local info = assert(debug_info.open(path))
    assert.equal(table.concat({
      "8 const char *name", "16 int Named::id", "24 long Counted::count", "32 int Counted::id",
      "0 int (**_vptr.Circle)(...)", "36 int radius", "40 long count", "48 enum shapes::Circle::Fill fill",
    }, "\n"), (layout_of(assert(info:type("shapes::Circle")))))
    assert.equal("0 struct shapes::Named held", (layout_of(assert(info:type("shapes::Box<shapes::Named>")))))
    assert.equal("long int shapes::Circle::grow(class shapes::Circle *const this, "
      .. "const struct shapes::Named *other, int by)",
      (prototype_of(path, "_ZN6shapes6Circle4growERKNS_5NamedEi")))
    support.contains(support.refusal(info:type("Circle")), "did you mean 'struct shapes::Circle'?")
  end)

  it("lead from a declaration to its definition, and tell apart two of one name", function()
    needs.program("cc")
    local dir <close> = support.directory()
    build(dir, "cc -g -nostdlib -shared -fPIC -o both one.c two.c && cc -g -gsplit-dwarf -nostdlib -shared "
      .. "-fPIC -o split one.c", {
      ["one.c"] = "struct item { char a; }; struct far; void one(struct item *item, struct far *far) {}",
      ["two.c"] = "struct item { long b; }; struct far { int x, y; }; struct far two(struct item i) {}",
    })
    local file <close> = assert(elf.open(dir.path .. "/both"))
    local info, one, two = assert(debug_info.of(file)), file:symbols("one")[1], file:symbols("two")[1]
    local far = assert(info:prototype_at(one.address)).parameters[2].type.target()
    assert.equal("0 int x\n4 int y", (layout_of(c.defined(far))))
    assert.same({ 1, 8 }, { info:type("struct item", one.address).size, info:type("item", two.address).size })
    support.contains(support.refusal(info:type("struct item")), "has 2 of 'struct item'", "'struct item#2'")
    assert.equal(8, info:type("struct item#2").size)
    support.contains(select(2, prototype_of(dir.path .. "/split", "one")), "without -gsplit-dwarf")
  end)

  it("are refused for a file without DWARF, and for a function that it leaves out", function()
    support.contains(support.refusal(debug_info.open(PASSING .. "-nodwarf")), "has no DWARF", "-g")
    support.contains(select(2, prototype_of(PASSING, "_start")), "does not describe this function")
  end)
end)
