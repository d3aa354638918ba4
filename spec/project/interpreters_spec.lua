local needs = require "spec.support.needs"
local support = require "spec.support"

local OTHERS = {
  { program = "lua5.1", name = "Lua 5.1" },
  { program = "lua5.2", name = "Lua 5.2" },
  { program = "lua5.3", name = "Lua 5.3" },
  { program = "lua5.5", name = "Lua 5.5" },
  { program = "luajit", name = "LuaJIT" },
}

for _, other in ipairs(OTHERS) do
  describe(other.name, function()
    local message = ("perfbpf needs Lua 5.4, but this is %s\n"):format(other.name)

    local function try_require(module)
      return support.shell(("%s -e 'print(pcall(require, %q))'"):format(other.program, module))
    end

    needs.in_each_test(function() needs.program(other.program) end)

    it("is told by `require` which Lua perfbpf needs", function()
      assert.same({ "false\t" .. message, 0 }, { try_require("perfbpf") })
    end)

    it("is told the same by the command", function()
      local command = ("%s %s/bin/perfbpf --version"):format(other.program, support.quote(support.BUILD))
      assert.same({ message, 1 }, { support.shell(command) })
    end)

    it("gets an error from the C core, and survives it", function()
      needs.no_sanitizers()
      local output, status = try_require("perfbpf.core")
      assert.equal(0, status, output)
      assert.matches(other.name == "Lua 5.5" and "^false\tversion mismatch" or "^false\t.*undefined symbol",
        output)
    end)
  end)
end

describe("make", function()
  --- Makes the command, where each of Lua's names is the given program, or else cannot be run. Gives make's
  --- output, and the name in the command's #! line.
  local function make_with(programs, settings)
    needs.program("make")
    needs.no_sanitizers()
    local scratch <close> = support.directory()
    for _, name in ipairs { "lua5.4", "lua54", "lua-5.4", "lua" } do
      local program = programs[name] or "/bin/false"
      support.shell(('ln -s "$(command -v %s)" %s/%s'):format(program, scratch.path, name))
    end
    local make = 'env -i PATH="$S:$PATH" make -s BUILD=$S/build $S/build/bin/perfbpf'
    local output = support.shell(("S=%s; %s %s"):format(scratch.path, make, settings or ""))
    local command <close> = io.open(scratch.path .. "/build/bin/perfbpf")
    return output, command and command:read("l"):match("[^/]+$")
  end

  for _, name in ipairs { "lua54", "lua-5.4", "lua" } do
    it("finds a Lua 5.4 that is called " .. name, function()
      assert.same({ "", name }, { make_with { [name] = support.LUA } })
    end)
  end

  it("passes over another version, whatever its name", function()
    needs.program("lua5.1")
    assert.same({ "", "lua" }, { make_with { lua54 = "lua5.1", lua = support.LUA } })
  end)

  it("stops if `lua` is another version, and there is no Lua 5.4", function()
    needs.program("lua5.1")
    for _, settings in ipairs { "", "LUA=lua" } do
      local output, interpreter = make_with({ lua = "lua5.1" }, settings)
      support.contains(output, "perfbpf needs Lua 5.4")
      assert.is_nil(interpreter)
    end
  end)
end)
