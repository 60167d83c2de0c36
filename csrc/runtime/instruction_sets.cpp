#include "runtime/instruction_sets.h"

namespace pullback {

std::vector<std::string> supported_instruction_sets() { return {"baseline"}; }
bool select_instruction_set(const char* name) { return std::string(name) == "baseline"; }
const char* selected_instruction_set() { return "baseline"; }

}  // namespace pullback
