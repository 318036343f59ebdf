"""The report: a page that opens through file://, with no server and no network.

Browsers block requests there, so all data is loaded as scripts and images. A file's name holds a
fingerprint of its inputs, so a new cut or an addition writes only the files that have changed.
"""
