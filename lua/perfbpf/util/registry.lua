-- A weak list of subjects, each with a function that is called until the subject is `closed` or collected.
local registry = {}

---@class perfbpf.Registry
---@field enrol fun(subject: table, visit: fun(subject: any, ...: any))
---@field run fun(...: any): boolean visits the subjects, the oldest first, and tells whether there were any

---@return perfbpf.Registry
function registry.new()
  local enrolled, enrolments = setmetatable({}, { __mode = "k" }), 0

  local function enrol(subject, visit)
    enrolments = enrolments + 1
    enrolled[subject] = { order = enrolments, visit = visit }
  end

  local function is_older(a, b)
    return enrolled[a].order < enrolled[b].order
  end

  local function run(...)
    if not next(enrolled) then
      return false
    end
    local subjects = {} -- a copy, as a visit may open and close handles
    for subject in pairs(enrolled) do
      if not subject.closed then
        subjects[#subjects + 1] = subject
      end
    end
    table.sort(subjects, is_older)
    for _, subject in ipairs(subjects) do
      if not subject.closed then
        enrolled[subject].visit(subject, ...)
      end
    end
    return subjects[1] ~= nil
  end

  return { enrol = enrol, run = run }
end

return registry
