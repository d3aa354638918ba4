-- The manual's pages and their code blocks.
local support = require "spec.support"

local pages = {}

function pages.paths()
  local paths = {}
  for path in support.shell("ls README.md docs/*.md 2>/dev/null"):gmatch("[^\n]+") do
    paths[#paths + 1] = path
  end
  return paths
end

--- Each fenced block as { language, line, code, mark }; `mark` is the text of a comment before it.
function pages.blocks(path)
  local blocks, number, previous, open, indent = {}, 0, "", nil, nil
  for line in io.lines(path) do
    number = number + 1
    local spaces, language = line:match("^(%s*)```(%S*)")
    if open and spaces then
      blocks[#blocks + 1], open = open, nil
    elseif open then
      open.code = open.code .. line:sub(#indent + 1) .. "\n"
    elseif spaces then
      local mark = previous:match("^%s*<!%-%- (.-) %-%->%s*$")
      open, indent = { language = language, line = number, code = "", mark = mark }, spaces
    end
    previous = line:find("%S") and line or previous
  end
  assert(not open, path .. " ends inside a code block")
  return blocks
end

return pages
