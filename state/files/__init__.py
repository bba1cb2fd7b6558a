"""Turning users' files into text. Nothing here knows of agents or of the database.

reading      `read_file`, which keeps the work off the event loop
formats      Which format a file has, and the names that a file may have
limits       How large a file may be, and how long reading it may take
text         Decoding bytes
code_pages   Whether Windows-1252 is in doubt
tables       CSV files and other rows, as Markdown
own_process  Parsing in a process that can be stopped
picking      A part of a service's reply. For a long one it runs as a process of its own
converters   HTML, DOCX and PDF. It runs as a process of its own
workbooks    XLSX, within that process
"""
