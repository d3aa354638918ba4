-- Runs the manual. docs/testing.md gives the rules for its blocks.
local needs = require "spec.support.needs"
local pages = require "spec.support.pages"
local support = require "spec.support"

local SHELLS = { sh = true, bash = true, shell = true, console = true }
local SECONDS = os.getenv("PERFBPF_EMULATED") and 300 or 60

local function read(path)
  local stream <close> = assert(io.open(path))
  return stream:read("a")
end

local function declare_needs(mark)
  for need in (mark and mark:match("^needs:(.*)") or ""):gmatch("[^,]+") do
    local words = {}
    for word in need:gmatch("%S+") do
      words[#words + 1] = tonumber(word) or word
    end
    assert(needs[words[1]], "no such need: " .. need)(table.unpack(words, 2))
  end
end

-- The block sees the checkout through links, so that the files that it writes go elsewhere.
local function run(interpreter, block)
  local scratch <close> = support.directory()
  local script = scratch.path .. "/.block"
  -- sudo would drop the PATH that leads to the built command, so such a block needs root instead.
  local code, sudos = block.code:gsub("%f[^\n\0]sudo ", "")
  if sudos > 0 then
    needs.root()
  end
  assert(io.open(script, "w")):write(code):close()
  local output, status = support.shell(("ln -s \"$PWD\"/* %s && cd %s && HOME=$PWD PATH=%s/bin:$PATH "
    .. "timeout %d %s %s </dev/null")
    :format(scratch.path, scratch.path, support.BUILD, SECONDS, interpreter, script))
  assert(status == 0, ("exit status %d:\n%s"):format(status, output))
end

local function assert_tested_by(test, page, block)
  local text = read(test)
  if not text:find(".blocks(", 1, true) or not text:find(page, 1, true) then
    for line in block.code:gmatch("[^\n]+") do
      support.contains(text, (line:gsub("^%$ ", ""):gsub("^sudo ", ""):gsub("%s*#.*", "")))
    end
  end
end

local function check_shell_block(page, block)
  local test = block.mark and block.mark:match("^tested by: (%S+)")
  if test then
    return assert_tested_by(test, page, block)
  end
  assert(block.mark, "mark this block with 'needs: ...' or with 'tested by: FILE'")
  needs.no_sanitizers()
  declare_needs(block.mark)
  run("sh -e", block)
end

local function anchors_of(path)
  local anchors = {}
  for heading in ("\n" .. read(path)):gmatch("\n#+ ([^\n]+)") do
    anchors[heading:lower():gsub("[^%w _-]", ""):gsub(" ", "-")] = true
  end
  return anchors
end

for _, page in ipairs(pages.paths()) do
  describe(page, function()
    for _, block in ipairs(pages.blocks(page)) do
      if block.language == "lua" then
        it("runs the script at line " .. block.line, function()
          needs.root()
          declare_needs(block.mark)
          run(support.LUA, block)
        end)
      elseif SHELLS[block.language] then
        it("tests the commands at line " .. block.line, function()
          check_shell_block(page, block)
        end)
      end
    end

    it("links only to what exists", function()
      local prose = read(page):gsub("```.-```", ""):gsub("`[^`\n]*`", "")
      for file, anchor in prose:gmatch("%]%(([^:#%s)]*)#?([^:%s)]*)%)") do
        local path = file == "" and page or page:gsub("[^/]*$", file)
        assert(io.open(path)):close()
        assert(anchor == "" or anchors_of(path)[anchor], ("no heading %s#%s"):format(path, anchor))
      end
    end)
  end)
end
