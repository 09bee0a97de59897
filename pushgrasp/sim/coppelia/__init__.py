"""The CoppeliaSim back end, written for release 4.10. It has run only against the stand-in in the tests."""
