# Follows docs/writing-a-plugin.md: copies the template, and adds the page's C code to it.
# usage: cmake -DPAGE=file -DTEMPLATE=file -DOUTPUT=file -P tutorial.cmake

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

string(FIND "${rest}" "```c\n" start)
while(start GREATER -1)
  math(EXPR start "${start} + 5")
  string(SUBSTRING "${rest}" ${start} -1 rest)
  string(FIND "${rest}" "```" length)
  string(SUBSTRING "${rest}" 0 ${length} block)
  replace("/* The entry point */" "${block}\n/* The entry point */")
  string(FIND "${rest}" "```c\n" start)
endwhile()
replace(".name = \"minimal\"," ".name = \"acme\",\n      .find_table = find_table,")
file(WRITE ${OUTPUT} "${source}")
