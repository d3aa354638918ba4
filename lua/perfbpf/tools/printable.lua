-- pb.printable, for the lines that a script makes by itself.
local check = require "perfbpf.util.check"
local texts = require "perfbpf.util.text"

local printable = {}

--- Makes traced text safe to print, as one line: control characters and invalid UTF-8 become `\x1b` and
--- the like. Reports, and `print` in a kernel function, do this by themselves.
---@param text string
---@return string
function printable.printable(text)
  return texts.printable(check.type(text, "printable: the text", "string"))
end

return printable
