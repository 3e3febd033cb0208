// The private members of LLVM's classes that we reach. If one is renamed or gets another type, the build fails.
#pragma once

#include "llvm/CodeGen/MachineConstantPool.h"
#include "llvm/CodeGen/MachineFrameInfo.h"
#include "llvm/CodeGen/MachineRegisterInfo.h"
#include "llvm/CodeGen/TargetPassConfig.h"

namespace regalloc_ml {
using namespace llvm;

static_assert(LLVM_VERSION_MAJOR == 22, "see whether this LLVM's classes keep more state than Rollback.h restores");

// An explicit instantiation may name a private member.
#define REGALLOC_ML_REACH(Accessor, Class, Member)                                                                     \
  auto &Accessor(Class &Owner);                                                                                        \
  template <auto Pointer> struct Accessor##Access {                                                                    \
    friend auto &Accessor(Class &Owner) { return Owner.*Pointer; }                                                     \
  };                                                                                                                   \
  template struct Accessor##Access<&Class::Member>

REGALLOC_ML_REACH(managerOf, TargetPassConfig, PM);
REGALLOC_ML_REACH(objectsOf, MachineFrameInfo, Objects);
REGALLOC_ML_REACH(maxAlignmentOf, MachineFrameInfo, MaxAlignment);
REGALLOC_ML_REACH(constantsOf, MachineConstantPool, Constants);
REGALLOC_ML_REACH(alignmentOf, MachineConstantPool, PoolAlignment);
REGALLOC_ML_REACH(virtualRegistersOf, MachineRegisterInfo, VRegInfo);

} // namespace regalloc_ml
