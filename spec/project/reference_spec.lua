-- The reference manual, and the generator in scripts/reference/ that writes it.
local suggest = require "perfbpf.util.suggest"
local support = require "spec.support"

local function read(path)
  local stream <close> = assert(io.open(path))
  return stream:read("a")
end

--- Runs the generator on lua/ and on further annotations, after a statement that may change `pb`.
local function generate(annotations, statement)
  local scratch <close> = support.directory()
  assert(io.open(scratch.path .. "/more.lua", "w")):write(annotations):close()
  return support.shell(("%s -e 'local pb = require \"perfbpf\" %s' scripts/reference/write.lua "
    .. "$(find -H lua -name '*.lua' | LC_ALL=C sort) %s/more.lua")
    :format(support.LUA, statement or "", scratch.path))
end

--- The text under a heading, as far as the next heading that is no deeper.
local function section(page, heading)
  local _, start = assert(page:find("\n" .. heading .. "\n", 1, true))
  local stop = page:find("\n#" .. ("#?"):rep(#heading:match("^#+") - 1) .. " ", start)
  return page:sub(start, stop)
end

describe("the reference's generator", function()
  local page
  setup(function()
    local status
    page, status = generate [[
---@class perfbpf.Set
---@field gadget perfbpf.Gadget see `Gadget` and `set:tune()`
---@field private secret perfbpf.Secret
local Set = {}

--- Tunes it.
---@param options perfbpf.TuneOptions
---@return perfbpf.SetTune? tuning
---@return string? message
---@return integer? errno
function Set:tune(options) end

--- Tells how it is tuned.
---@return perfbpf.SetTuning
function Set:tuning() end

---@class perfbpf.Gadget: perfbpf.Handle

---@class perfbpf.Secret

---@class perfbpf.SetTune

---@class perfbpf.SetTuning

---@class perfbpf.TuneOptions
---@field pitch perfbpf.Pitch

---@alias perfbpf.Pitch
---| "low" # the default
---| "high"
]]
    assert(status == 0, page)
  end)

  it("puts each new type in the part for its kind, and in the contents", function()
    for title, name in pairs {
      ["handles"] = "Gadget", ["results and other objects"] = "SetTune", ["option tables"] = "TuneOptions",
      ["unions"] = "Pitch",
    } do
      support.contains(section(page, "## Types: " .. title), "\n### " .. name .. "\n")
      support.contains(section(page, "## Contents"), ("[%s](#%s)"):format(name, name:lower()))
    end
    support.contains(section(page, "### Pitch"), '- "low": The default.\n- "high"\n')
  end)

  it("lists new fields and methods with their class, and links what they mention", function()
    support.contains(section(page, "### Set"),
      "| `gadget` | [Gadget](#gadget) | See [`Gadget`](#gadget) and [`set:tune()`](#settuneoptions-method).",
      "#### `set:tune(options)` method\n", "Returns [SetTune](#settune)? `tuning`, or a refusal.")
    support.contains(section(page, "### SetTune"), "Returned by [set:tune](#settuneoptions-method).")
  end)

  it("leaves out a private field and its type", function()
    assert.is_nil(page:lower():find("secret"))
  end)

  it("keeps an options table with a function only if nothing else takes it", function()
    support.contains(section(page, "### pb.stat"), "\n#### StatOptions\n")
    support.contains(section(page, "## Types: option tables"), "\n### AggregationOptions\n")
  end)

  it("gives each heading an anchor of its own, and links only to those", function()
    local anchors = {}
    for heading in page:gmatch("\n#+ ([^\n]+)") do
      local anchor = heading:lower():gsub("[^%w _-]", ""):gsub(" ", "-")
      assert(not anchors[anchor], "two headings have the anchor " .. anchor)
      anchors[anchor] = true
    end
    assert.is_true(anchors.settuning and anchors["settuning-method"])
    for anchor in page:gmatch("%]%(#([^)]*)%)") do
      assert(anchors[anchor], "no heading has the anchor " .. anchor)
    end
  end)

  it("fails on a function that is in no group", function()
    local output, status = generate("", "pb.novelty = pb.now")
    support.contains(output, "pb.novelty is in no group")
    assert.equal(1, status)
  end)
end)

describe("the reference's table of environment variables", function()
  --- Calls of `getenv`, and of `view:variable`, which reads a target's environment.
  local READERS = { "getenv%s*(%b())", 'getenv%s*(%b"")', ':variable%s*(%(%s*%b""%s*%))' }

  --- The calls whose argument is not a literal, each with a pattern for the names that it is given.
  local INDIRECT = {
    ["lua/perfbpf/event/perf_tool.lua (variable)"] = "for _, variable in ipairs (%b{})",
    ["lua/perfbpf/system/view.lua (name)"] = "", -- `view:variable` itself
  }

  local function add_variables(names, path)
    local source = read(path)
    for _, reader in ipairs(READERS) do
      for argument in source:gmatch(reader) do
        if not argument:find('^%(?%s*"[%w_]+"%s*%)?$') then
          local call = path .. " " .. argument
          assert(INDIRECT[call], "add this read of a variable to INDIRECT: " .. call)
          argument = source:match(INDIRECT[call])
        end
        for name in argument:gmatch('"([%w_]+)"') do
          names[name] = true
        end
      end
    end
  end

  it("lists exactly those that the source reads", function()
    local in_source, listed = {}, {}
    for path in support.shell("find -H lua src bin -type f"):gmatch("[^\n]+") do
      add_variables(in_source, path)
    end
    for name in section(read("docs/reference.md"), "## Environment variables"):gmatch("\n| `([%w_]+)` |") do
      listed[name] = true
    end
    assert.is_true(in_source.PERFBPF_CLANG and in_source.LD_PRELOAD)
    assert.same(suggest.keys(in_source), suggest.keys(listed))
  end)
end)
