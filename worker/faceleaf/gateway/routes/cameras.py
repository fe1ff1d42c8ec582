"""The health of cameras."""

from msgspec import Struct
from starlette.responses import Response

from faceleaf.gateway.audit import Act
from faceleaf.gateway.endpoints import GALLERY, Call, Fields, endpoint
from faceleaf.protocol.cameras import CameraHealth
from faceleaf.store import cameras


class CameraList(Struct):
    cameras: list[CameraHealth]


class ForgetCameraRequest(Fields):
    camera: str


@endpoint("GET", f"{GALLERY}/cameras", "monitor")
async def list_cameras(call: Call) -> CameraList:
    """Each camera that has sent a heartbeat, by name."""
    return CameraList(await call.gateway.readings(lambda: cameras.health(call.gallery.store())))


@endpoint("POST", f"{GALLERY}/cameras/forget", "manage", status=204)
async def forget_camera(call: Call, body: ForgetCameraRequest) -> Response:
    """Take a camera that is gone off the list. One that still runs comes back with its next heartbeat."""
    await call.audit(Act("forget_camera", detail={"camera": body.camera}))
    await call.gateway.readings(lambda: cameras.forget(call.gallery.store(), body.camera))
    return Response(status_code=204)
