/* As a vendor's script has it: .data is stored in flash, and there is a second RAM. */
MEMORY {
    FLASH (rx) : ORIGIN = 0x08000000, LENGTH = 256K
    RAM (rwx) : ORIGIN = 0x20000000, LENGTH = 64K
    CCM (rw) : ORIGIN = 0x10000000, LENGTH = 8K
}
SECTIONS {
    .text : { *(.text*) *(.rodata*) KEEP(*(.init)) KEEP(*(.fini)) } > FLASH
    .ARM.exidx : { *(.ARM.exidx*) } > FLASH
    .init_array : { KEEP(*(SORT(.init_array.*))) KEEP(*(.init_array)) } > FLASH
    .ccm : { *(.ccm) } > CCM AT > FLASH
    .data : { _sdata = .; *(.data*) *(.RamFunc) } > RAM AT > FLASH
    _sidata = LOADADDR(.data);
    .bss : { *(.bss*) *(COMMON) } > RAM
    end = ALIGN(8);
}
