# Follows docs/writing-a-plugin.md: copies the template, and puts the page's C code into it.
# usage: cmake -DPAGE=file -DTEMPLATE=file -DOUTPUT=file -DBATCHES=ON|OFF -P tutorial.cmake

file(READ ${PAGE} rest)
file(READ ${TEMPLATE} source)

function(replace old new)
  string(FIND "${source}" "${old}" place)
  if(place EQUAL -1)
    message(FATAL_ERROR "The tutorial relies on this text in ${TEMPLATE}: ${old}")
  endif()
  string(REPLACE "${old}" "${new}" source "${source}")
  set(source "${source}" PARENT_SCOPE)
endfunction()

foreach(block prepare launch find_table streams queuing_launch)
  string(FIND "${rest}" "```c\n" start)
  math(EXPR start "${start} + 5")
  string(SUBSTRING "${rest}" ${start} -1 rest)
  string(FIND "${rest}" "```" length)
  string(SUBSTRING "${rest}" 0 ${length} ${block})
endforeach()

set(entry "/* The entry point */")
if(BATCHES)
  string(REGEX MATCH "/\\* Streams \\*/.*/\\* The entry point \\*/" sections "${source}")
  replace("${sections}" "${streams}\n${entry}")
  replace("TENON_TRAIT_DIVISIBLE_BUFFERS,"
          "TENON_TRAIT_DIVISIBLE_BUFFERS | TENON_TRAIT_BATCHES, .max_inline_bytes = 64,")
  replace(".release_event = release_event," ".release_event = release_event, .flush = flush,")
  set(launch "${queuing_launch}")
endif()
replace("${entry}" "${prepare}\n${launch}\n${find_table}\n${entry}")
replace(".name = \"minimal\"," ".name = \"acme\",\n      .find_table = find_table,")
file(WRITE ${OUTPUT} "${source}")
