/* Embeds the kernels that nvcc compiled, as `tenon_cuda_fatbin`. */
__asm__(
    ".pushsection .rodata\n"
    ".balign 64\n"
    ".global tenon_cuda_fatbin\n"
    ".hidden tenon_cuda_fatbin\n"
    "tenon_cuda_fatbin:\n"
    ".incbin \"" TENON_FATBIN
    "\"\n"
    ".popsection\n");
