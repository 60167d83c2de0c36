from cupy._errstate import errstate as errstate
