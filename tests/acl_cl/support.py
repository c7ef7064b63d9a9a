from neurun.errors import BackendError
from neurun_acl_cl import OpenCl, OpenClOptions
from tests.environment import unavailable


def require_device():
    try:
        OpenCl(OpenClOptions(), 1).close()
    except BackendError as error:
        unavailable(str(error))
